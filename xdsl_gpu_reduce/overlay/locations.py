"""Patches xDSL's reading of `loc(...)`, and notes where in the text an op stands."""

# pyright: reportPrivateUsage=false

import re
from bisect import bisect_right
from collections.abc import Callable
from functools import cache, cached_property

from xdsl.dialects.builtin import (
    ArrayAttr,
    FileLineColLoc,
    FusedLoc,
    IntAttr,
    LocationAttr,
    NameLoc,
    NoneAttr,
    StringAttr,
    UnknownLoc,
)
from xdsl.ir import Operation
from xdsl.parser import AttrParser, Parser
from xdsl.utils.lexer import Input
from xdsl.utils.mlir_lexer import MLIRTokenKind

from xdsl_gpu_reduce.overlay.patching import require, wrap


@cache
def patch_locations() -> None:
    require(AttrParser, "_current_token _consume_token _resume_from")
    wrap(AttrParser, "_parse_location", _parse_location)
    wrap(Parser, "parse_optional_argument", _parse_argument)
    wrap(Parser, "parse_operation", _parse_operation)


class _SourceIndex:
    """Indexes of one parser's text, each built once and only if it is needed."""

    def __init__(self, source: Input) -> None:
        self.text, self.name = source.content, source.name
        self.early_aliases: dict[str, LocationAttr | None] = {}
        """Aliases used before their definition; None while that is being read."""

    @cached_property
    def line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer("\n", self.text))]

    @cached_property
    def alias_starts(self) -> dict[str, int]:
        matches = re.finditer(r"^[ \t]*(#[\w$.-]+)\s*=\s*loc\(", self.text, re.MULTILINE)
        return {match[1]: match.end() for match in matches}


def _source(parser: AttrParser) -> _SourceIndex:
    if "_gpu_reduce_source" not in vars(parser):
        vars(parser)["_gpu_reduce_source"] = _SourceIndex(parser.lexer.input)
    return vars(parser)["_gpu_reduce_source"]


def position(parser: AttrParser, offset: int) -> FileLineColLoc:
    source = _source(parser)
    line = bisect_right(source.line_starts, offset)
    column = offset - source.line_starts[line - 1] + 1
    return FileLineColLoc(StringAttr(source.name), IntAttr(line), IntAttr(column))


_RESULTS = r"%[^=]*=\s*"


def op_position(parser: AttrParser, start: int) -> FileLineColLoc:
    """As in MLIR, an op stands where its name does: after the results, which begin at `start`."""
    results = re.compile(_RESULTS).match(parser.lexer.input.content, start)
    return position(parser, results.end() if results else start)


_PLACED = frozenset(
    f"{dialect}.{name}"
    for dialect, names in {
        "gpu": "all_reduce subgroup_reduce subgroup_id subgroup_size num_subgroups "
        "func launch module",
        "scf": "if for while index_switch",
        "affine": "if for",
        "cf": "cond_br switch",
        "func": "call",
    }.items()
    for name in names.split()
)
_HIDDEN_POSITION = "_gpu_reduce_position"


def _parse_operation(stock: Callable[[Parser], Operation], parser: Parser) -> Operation:
    """Gives a position to the ops that our messages name."""
    start = parser.pos
    op = stock(parser)
    if hides_position(op):
        vars(op)[_HIDDEN_POSITION] = op_position(parser, start)
        # A stock op must print as without the plugin, so it waits until it is adopted.
        if not type(op).__module__.startswith("xdsl."):
            reveal_position(op)
    return op


def hides_position(op: Operation) -> bool:
    """Whether our messages may name `op`, and it has no location yet."""
    is_unknown = isinstance(op.location, UnknownLoc) and "spelling" not in vars(op.location)
    return is_unknown and op.name in _PLACED


def reveal_position(op: Operation) -> None:
    if hides_position(op):
        op.location = vars(op).get(_HIDDEN_POSITION, op.location)


def _parse_location(
    stock: Callable[[AttrParser], LocationAttr], parser: AttrParser
) -> LocationAttr:
    token = parser._current_token
    if token.kind is MLIRTokenKind.HASH_IDENT and token.text not in parser.attribute_aliases:
        if token.text in _source(parser).alias_starts:
            return _parse_early_alias(parser)
    elif token.kind in (MLIRTokenKind.STRING_LIT, MLIRTokenKind.BYTES_LIT):
        return _parse_named(parser)
    elif parser.parse_optional_keyword("fused"):
        if parser.parse_optional_punctuation("<"):
            metadata = parser.parse_attribute()
            parser.parse_punctuation(">")
            square = parser.Delimiter.SQUARE
            parts = parser.parse_comma_separated_list(square, parser._parse_location)
            return FusedLoc(ArrayAttr(parts), metadata)
        parser._resume_from(token.span.start)
    return stock(parser)


def _parse_argument(
    stock: Callable[..., object], parser: Parser, expect_type: bool = True
) -> object:
    """MLIR prints a location after the counter of an `affine.for`, which has no type."""
    argument = stock(parser, expect_type)
    if argument is not None and not expect_type:
        parser.parse_optional_location()
    return argument


def _parse_named(parser: AttrParser) -> LocationAttr:
    """A file's or a name's location. xDSL takes a name with an escaped accent for bytes."""
    name = parser.parse_optional_str_literal()
    if name is None:
        name = parser.parse_bytes_literal().decode(errors="replace")
    if parser.parse_optional_punctuation(":"):
        return _parse_range(parser, name)
    if parser._current_token.kind is not MLIRTokenKind.L_PAREN:
        return NameLoc(StringAttr(name), NoneAttr())
    with parser.in_parens():
        return NameLoc(StringAttr(name), parser._parse_location())


def _parse_range(parser: AttrParser, file: str) -> FileLineColLoc:
    """`line`, `line:col`, `line:col to :col` or `line:col to line:col`. Keeps the start."""

    def parse_number() -> int:
        return parser.parse_integer(allow_boolean=False, allow_negative=False)

    line = parse_number()
    column = parse_number() if parser.parse_optional_punctuation(":") else 0
    if parser.parse_optional_keyword("to"):
        parser.parse_optional_integer()
        parser.parse_punctuation(":")
        parse_number()
    return FileLineColLoc(StringAttr(file), IntAttr(line), IntAttr(column))


def _parse_early_alias(parser: AttrParser) -> LocationAttr:
    """MLIR prints most `#loc7 = loc(...)` after the ops that use them, so this reads ahead."""
    source = _source(parser)
    use = parser._consume_token()
    if use.text not in source.early_aliases:
        source.early_aliases[use.text] = None
        after = parser.pos
        parser._resume_from(source.alias_starts[use.text])
        source.early_aliases[use.text] = parser._parse_location()
        parser._resume_from(after)
    location = source.early_aliases[use.text]
    if location is None:
        parser.raise_error(f"location alias '{use.text}' refers to itself", use.span)
    return location
