"""Carries the ops and attributes that xDSL does not know, or knows too narrowly, without loss."""

# pyright: reportPrivateUsage=false

from collections.abc import Callable
from functools import cache
from typing import Any, cast

from xdsl.dialects.builtin import UnregisteredAttr, UnregisteredOp
from xdsl.ir import Attribute, Operation
from xdsl.parser import AttrParser
from xdsl.utils.mlir_lexer import MLIRTokenKind

from xdsl_gpu_reduce.overlay.patching import require, wrap

_MAX_EXPANSION = 100_000


@cache
def unknown_op(name: str) -> type[UnregisteredOp]:
    """xDSL's class for an unregistered op, but with the op's own `name`."""
    base: Any = UnregisteredOp.with_name(name)
    namespace = {"name": name, "dialect_name": staticmethod(lambda: name.partition(".")[0])}
    return cast("type[UnregisteredOp]", type("UnknownOp", (base,), namespace))


def stop_verifying(op: Operation) -> None:
    """For an op that MLIR allows and xDSL's class does not. It will print in generic form."""
    op.__class__ = _unverified(type(op))


@cache
def _unverified(cls: type[Operation]) -> type[Operation]:
    namespace = {"verify_": Operation.verify_, "print": Operation.print}
    return type(cls.__name__, (cls,), namespace)


@cache
def patch_unknown_attributes() -> None:
    require(AttrParser, "_raw_scan_balanced")
    wrap(AttrParser, "_parse_extended_type_or_attribute", _parse_dialect_attribute)


def _parse_dialect_attribute(
    stock: Callable[..., Attribute], parser: AttrParser, name: str, is_type: bool
) -> Attribute:
    """Keeps what xDSL drops or refuses: `#a.b<>`, `#a<"b">`, `#a.b : type`, and aliases inside."""
    if not parser.ctx.allow_unregistered:
        return stock(parser, name, is_type)
    from xdsl_gpu_reduce.ir.spelling import ALIAS_USE, OpaqueAttr, OpaqueType

    text, start = parser.lexer.input.content, parser.pos
    has_body = parser._current_token.kind is MLIRTokenKind.LESS
    if "." in name or (has_body and text[start + 1 : start + 2].isalpha()):
        attribute = stock(parser, name, is_type)
        if not isinstance(attribute, UnregisteredAttr):
            return attribute
    elif has_body and name not in parser.ctx.registered_dialect_names:
        attribute = None
        parser._resume_from(parser._raw_scan_balanced(start + 1) + 1)
    else:
        return stock(parser, name, is_type)

    def expand(use: Any) -> str:
        """xDSL prints no alias definitions. Aliases of aliases could grow without bound."""
        expanded = str(parser.attribute_aliases.get(use[1], use[0]))
        return expanded if len(expanded) <= _MAX_EXPANSION else use[0]

    body = text[start : parser._raw_scan_balanced(start + 1) + 1] if has_body else ""
    whole = f"{'!' if is_type else '#'}{name}{ALIAS_USE.sub(expand, body)}"
    if not is_type and parser.parse_optional_punctuation(":"):
        whole += f" : {parser.parse_type()}"
    if attribute is not None and str(attribute) == whole:
        return attribute
    return OpaqueType(whole) if is_type else OpaqueAttr(whole)
