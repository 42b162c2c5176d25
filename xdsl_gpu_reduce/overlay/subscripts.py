"""Patches xDSL's handling of symbols in the subscripts of `affine.load` and its kin."""

# pyright: reportPrivateUsage=false

from collections.abc import Callable, Sequence
from functools import cache

from xdsl.dialects import affine
from xdsl.ir import SSAValue
from xdsl.ir.affine import AffineExpr, AffineMap
from xdsl.parser import AffineParser
from xdsl.printer import Printer

from xdsl_gpu_reduce.overlay.patching import wrap

_ParseName = Callable[[], AffineExpr | None]


@cache
def patch_subscripts() -> None:
    wrap(AffineParser, "_parse_primary", _parse_primary)
    wrap(affine, "_print_affine_map_of_ssa_ids", _print_subscripts)


def _parse_primary(
    stock: Callable[..., AffineExpr], parser: AffineParser, parse_name: _ParseName
) -> AffineExpr:
    """`symbol(%n)`. xDSL makes a symbol of every subscript, so the word adds nothing."""
    start = parser.pos
    if parser.parse_optional_keyword("symbol") and parser._current_token.text != "(":
        parser._resume_from(start)
    return stock(parser, parse_name)


def _print_subscripts(
    stock: Callable[..., None], printer: Printer, map: AffineMap, operands: Sequence[SSAValue]
) -> None:
    """xDSL prints operand `k` for symbol `k`, although the dimensions come first."""
    if map.num_dims and map.num_symbols:
        dims = [AffineExpr.dimension(k) for k in range(map.num_dims + map.num_symbols)]
        map = map.replace_dims_and_symbols(dims[: map.num_dims], dims[map.num_dims :], len(dims), 0)
    stock(printer, map, operands)
