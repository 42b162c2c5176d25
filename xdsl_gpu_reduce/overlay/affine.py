"""Patches xDSL's affine maps: products and quotients with a symbol, and `symbol(%n)`."""

# pyright: reportPrivateUsage=false

import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from xdsl.ir import SSAValue
from xdsl.ir.affine import AffineBinaryOpExpr, AffineBinaryOpKind, AffineExpr, AffineMap
from xdsl.parser import AffineParser, Parser
from xdsl.printer import Printer

from xdsl_gpu_reduce.overlay.patching import wrap

Subscripts = tuple[AffineMap, Sequence[SSAValue[Any]]]

_SYMBOL = re.compile(r"symbol\s*\(\s*%([\w$.-]+)")


@cache
def patch_semi_affine() -> None:
    kinds = AffineBinaryOpKind
    wrap(AffineExpr, "__mul__", _semi_affine(kinds.Mul))
    wrap(AffineExpr, "__mod__", _semi_affine(kinds.Mod))
    wrap(AffineExpr, "__floordiv__", _semi_affine(kinds.FloorDiv))
    wrap(AffineExpr, "ceil_div", _semi_affine(kinds.CeilDiv))


def _semi_affine(kind: AffineBinaryOpKind) -> Callable[..., AffineExpr]:
    """As in MLIR, a divisor and one of two factors may be any expression of symbols."""

    def combine(stock: Callable[..., AffineExpr], lhs: AffineExpr, rhs: AffineExpr) -> AffineExpr:
        try:
            return stock(lhs, rhs)
        except NotImplementedError:
            if rhs.used_dims() and (kind is not AffineBinaryOpKind.Mul or lhs.used_dims()):
                raise
            return AffineBinaryOpExpr(kind, lhs, rhs)

    return combine


@cache
def patch_subscripts() -> None:
    from xdsl.dialects import affine

    wrap(AffineParser, "_parse_primary", _parse_primary)
    wrap(Parser, "parse_affine_map_of_ssa_ids", _parse_subscripts)
    wrap(affine, "_print_affine_map_of_ssa_ids", _print_subscripts)


def _parse_primary(
    stock: Callable[..., AffineExpr], parser: AffineParser, parse_name: Callable[[], Any]
) -> AffineExpr:
    """Reads `symbol(%n)` as `(%n)`."""
    start = parser.pos
    if parser.parse_optional_keyword("symbol") and parser._current_token.text != "(":
        parser._resume_from(start)
    return stock(parser, parse_name)


def _parse_subscripts(stock: Callable[[Parser], Subscripts], parser: Parser) -> Subscripts:
    """xDSL makes a symbol of every operand. That stands in text that it can read alone."""
    start = parser.pos
    map, operands = stock(parser)
    names = _SYMBOL.findall(parser.lexer.input.content, start, parser.pos)
    symbols = [value for name in names for value in parser.ssa_values.get(name, ())]
    return with_symbols(map, operands, symbols) if symbols else (map, operands)


def with_symbols(
    map: AffineMap, operands: Sequence[SSAValue[Any]], symbols: Sequence[SSAValue]
) -> Subscripts:
    """Makes a dimension of each of the map's symbols whose operand is not among `symbols`."""
    dims = [value for value in operands if value not in symbols]
    rest = [value for value in operands if value in symbols]
    replacements = [
        AffineExpr.dimension(dims.index(v)) if v in dims else AffineExpr.symbol(rest.index(v))
        for v in operands
    ]
    return map.replace_dims_and_symbols((), replacements, len(dims), len(rest)), dims + rest


def _print_subscripts(
    stock: Callable[..., None], printer: Printer, map: AffineMap, operands: Sequence[SSAValue]
) -> None:
    """xDSL leaves out `symbol`, and prints operand `k` for symbol `k`, after dimensions too."""
    if not (map.num_dims and map.num_symbols) and all(e.is_pure_affine() for e in map.results):
        return stock(printer, map, operands)
    texts = (str(e)[1:-1] if isinstance(e, AffineBinaryOpExpr) else str(e) for e in map.results)
    for piece in re.split(r"\b([ds]\d+)\b", f"[{', '.join(texts)}]"):
        if re.fullmatch(r"d\d+", piece):
            printer.print_ssa_value(operands[int(piece[1:])])
        elif re.fullmatch(r"s\d+", piece):
            with printer.delimited("symbol(", ")"):
                printer.print_ssa_value(operands[map.num_dims + int(piece[1:])])
        else:
            printer.print_string(piece)
