"""Custom syntax for `affine.if`, and `affine.max`."""

from collections.abc import Sequence
from itertools import chain
from typing import Self

from xdsl.dialects import affine as stock
from xdsl.dialects.builtin import AffineMapAttr, AffineSetAttr, IndexType
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    prop_def,
    result_def,
    var_operand_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from xdsl_gpu_reduce.dialects.extension import Extension, adds_syntax, dialect_of
from xdsl_gpu_reduce.dialects.syntax import (
    PureOp,
    Value,
    parse_arrow_types,
    parse_branches,
    parse_dims_and_symbols,
    print_arrow_types,
    print_attr_dict,
    print_parts,
    with_attr_dict,
)


def _parse_applied(parser: Parser) -> list[SSAValue]:
    return [*chain(*parse_dims_and_symbols(parser))]


def _print_applied(
    printer: Printer, op: Operation, function: AffineMapAttr | AffineSetAttr
) -> None:
    count = function.data.num_dims
    print_parts(printer, " ", function, "(", op.operands[:count], ")")
    if symbols := op.operands[count:]:
        print_parts(printer, "[", symbols, "]")


def _verify_applied(op: Operation, function: AffineMapAttr | AffineSetAttr) -> None:
    if len(op.operands) != (count := function.data.num_dims + function.data.num_symbols):
        raise VerifyException(f"expected {count} operands, one for each dimension and symbol")


@adds_syntax
class IfOp(Extension, stock.IfOp):
    def verify_(self) -> None:
        super().verify_()
        _verify_applied(self, self.condition)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return cls.create(
            properties={"condition": parser.parse_attribute()},
            operands=_parse_applied(parser),
            result_types=parse_arrow_types(parser),
            regions=parse_branches(parser, stock.YieldOp.get),
            attributes=parser.parse_optional_attr_dict(),
        )

    def print(self, printer: Printer) -> None:
        _print_applied(printer, self, self.condition)
        print_arrow_types(printer, self.result_types)
        for keyword, region in (" ", self.then_region), (" else ", self.else_region):
            if region.blocks:
                printer.print_string(keyword)
                printer.print_region(region, print_block_terminators=bool(self.results))
        print_attr_dict(printer, self, ["condition"])


@irdl_op_definition
class MaxOp(PureOp):
    """The largest of the results of `map`."""

    name = "affine.max"

    arguments = var_operand_def(IndexType())
    map = prop_def(AffineMapAttr)
    result = result_def(IndexType())

    def __init__(self, arguments: Sequence[Value], map: Attribute) -> None:
        super().__init__(operands=[arguments], result_types=[IndexType()], properties={"map": map})

    def verify_(self) -> None:
        _verify_applied(self, self.map)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        map = parser.parse_attribute()
        op = cls(_parse_applied(parser), map)
        return with_attr_dict(op, parser.parse_optional_attr_dict())

    def print(self, printer: Printer) -> None:
        _print_applied(printer, self, self.map)
        print_attr_dict(printer, self, ["map"])


DIALECT = dialect_of("affine", globals())
