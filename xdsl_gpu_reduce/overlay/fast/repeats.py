"""Makes `xdsl-opt` parse, verify and print each form of op once."""

# pyright: reportPrivateUsage=false

from collections.abc import Callable, Hashable
from contextvars import ContextVar
from functools import cache, partial

from xdsl.ir import Block, ErasedSSAValue, Operation, SSAValue, TypeAttribute
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.traits import IsolatedFromAbove

from xdsl_gpu_reduce.ir.forms import Lines, form_of
from xdsl_gpu_reduce.overlay.patching import wrap
from xdsl_gpu_reduce.overlay.templates import KnownTypes, LineTemplates

_valid: ContextVar[set[Hashable] | None] = ContextVar("valid", default=None)
"""The forms that have passed within the outermost call of `verify`."""


@cache
def patch_repeats() -> None:
    wrap(AttrParser, "parse_optional_type", _parse_type)
    wrap(Parser, "parse_operation", _parse_op)
    wrap(IsolatedFromAbove, "verify", _verify_isolation)
    wrap(Block, "verify", _verify_block)
    wrap(Printer, "print_op", _print_op)


def _parse_type(
    stock: Callable[[AttrParser], TypeAttribute | None], parser: AttrParser
) -> TypeAttribute | None:
    if type(parser) is not Parser:
        return stock(parser)
    if (types := vars(parser).get("_gpu_reduce_types")) is None:
        types = vars(parser)["_gpu_reduce_types"] = KnownTypes(parser)
    return types.parse_optional_type(partial(stock, parser))


def _parse_op(stock: Callable[[Parser], Operation], parser: Parser) -> Operation:
    if type(parser) is not Parser:
        return stock(parser)
    if (lines := vars(parser).get("_gpu_reduce_lines")) is None:
        lines = LineTemplates(parser, lambda op: form_of(op) is not op)
        vars(parser)["_gpu_reduce_lines"] = lines
    return lines.parse_operation(partial(stock, parser))


def _verify_isolation(
    stock: Callable[[IsolatedFromAbove, Operation], None], trait: IsolatedFromAbove, op: Operation
) -> None:
    """xDSL climbs from each operand to `op`. Only a value that is not plainly inside needs that."""
    defined, used, regions = set[SSAValue](), set[SSAValue](), list(op.regions)
    for region in regions:
        for block in region.blocks:
            defined.update(block.args)
            for inner in block.ops:
                defined.update(inner.results)
                used.update(inner._operands)
                if inner.regions and not inner.has_trait(IsolatedFromAbove):
                    regions += inner.regions
    if not used <= defined:
        stock(trait, op)


def _verify_block(stock: Callable[[Block], None], block: Block) -> None:
    if (valid := _valid.get()) is None:
        token = _valid.set(set())
        try:
            return _verify_block(stock, block)
        finally:
            _valid.reset(token)
    ops = list(block.ops)
    if not ops or any(op.parent is not block for op in ops):
        return stock(block)
    for op in ops:
        # xDSL also checks that the last op is a terminator, and that no operand was erased.
        form = form_of(op)
        if form not in valid or op is ops[-1] or ErasedSSAValue in map(type, op._operands):
            op.verify()
            valid.add(form)


def _print_op(stock: Callable[[Printer, Operation], None], printer: Printer, op: Operation) -> None:
    if type(printer) is not Printer or printer.print_debuginfo or printer.diagnostic.op_messages:
        return stock(printer, op)
    if (lines := vars(printer).get("_gpu_reduce_lines")) is None:
        lines = vars(printer)["_gpu_reduce_lines"] = Lines(printer, printer._ssa_values)
    lines.print_op(op, partial(stock, printer))
