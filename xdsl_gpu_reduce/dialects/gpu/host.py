"""What the host does around a launch: memory, waiting and the choice of device."""

from collections.abc import Sequence
from typing import Self

from xdsl.dialects import gpu as stock
from xdsl.dialects.builtin import MemRefType
from xdsl.ir import Operation
from xdsl.irdl import operand_def, opt_result_def, var_operand_def
from xdsl.parser import Parser
from xdsl.printer import Printer

from xdsl_gpu_reduce.dialects.access import verify_copy
from xdsl_gpu_reduce.dialects.extension import Extension, adds_syntax, redefines
from xdsl_gpu_reduce.dialects.gpu.streams import parse_async, print_async, token_type
from xdsl_gpu_reduce.dialects.syntax import (
    Value,
    flag,
    parse_dims_and_symbols,
    parse_names,
    parse_tail,
    print_attr_dict,
    print_parts,
    print_tail,
    with_attr_dict,
)


@adds_syntax
class HostRegisterOp(Extension, stock.HostRegisterOp):
    assembly_format = "$value attr-dict `:` type($value)"


@adds_syntax
class HostUnregisterOp(Extension, stock.HostUnregisterOp):
    assembly_format = "$value attr-dict `:` type($value)"


@adds_syntax
class SetDefaultDeviceOp(Extension, stock.SetDefaultDeviceOp):
    assembly_format = "attr-dict $devIndex"


@adds_syntax
class WaitOp(Extension, stock.WaitOp):
    @classmethod
    def parse(cls, parser: Parser) -> Self:
        token, dependencies = parse_async(parser)
        attributes = parser.parse_optional_attr_dict()
        return cls.build(operands=[dependencies], result_types=[token], attributes=attributes)

    def print(self, printer: Printer) -> None:
        print_async(printer, self.asyncToken, self.asyncDependencies)
        print_attr_dict(printer, self)


@adds_syntax
class AllocOp(Extension, stock.AllocOp):
    @classmethod
    def parse(cls, parser: Parser) -> Self:
        token, dependencies = parse_async(parser)
        host_shared = parser.parse_optional_keyword("host_shared")
        sizes, symbols = parse_dims_and_symbols(parser)
        attributes = parse_tail(parser)
        op = cls.build(
            operands=[dependencies, sizes, symbols],
            result_types=[parser.parse_type(), token],
            properties={"hostShared": flag(host_shared)},
        )
        return with_attr_dict(op, attributes)

    def print(self, printer: Printer) -> None:
        print_async(printer, self.asyncToken, self.asyncDependencies)
        print_parts(printer, " host_shared (" if self.hostShared else " (", self.dynamicSizes, ")")
        if self.symbolOperands:
            print_parts(printer, "[", self.symbolOperands, "]")
        print_tail(printer, self, self.result.type, "hostShared")


class _UnsegmentedOp(Extension):
    """Stock xDSL asks these ops for `operandSegmentSizes`, which MLIR does not give them."""

    asyncToken = opt_result_def(stock.AsyncTokenType)

    @classmethod
    def exceeds_stock(cls, op: Operation) -> bool:
        return op.get_attr_or_prop("operandSegmentSizes") is None

    def respell(self) -> None:
        self.attributes.pop("operandSegmentSizes", None)


@redefines(stock.DeallocOp)
class DeallocOp(_UnsegmentedOp):
    asyncDependencies = var_operand_def(stock.AsyncTokenType)
    buffer = operand_def(MemRefType)

    def __init__(
        self,
        buffer: Value,
        async_dependencies: Sequence[Value] = (),
        is_async: bool = False,
    ) -> None:
        super().__init__(operands=[async_dependencies, buffer], result_types=[token_type(is_async)])

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        token, dependencies = parse_async(parser)
        buffer = parser.parse_unresolved_operand()
        attributes = parse_tail(parser)
        op = cls(parser.resolve_operand(buffer, parser.parse_type()), dependencies, bool(token))
        return with_attr_dict(op, attributes)

    def print(self, printer: Printer) -> None:
        print_async(printer, self.asyncToken, self.asyncDependencies)
        print_parts(printer, " ", self.buffer)
        print_tail(printer, self, self.buffer.type)


@redefines(stock.MemcpyOp)
class MemcpyOp(_UnsegmentedOp):
    asyncDependencies = var_operand_def(stock.AsyncTokenType)
    dst = operand_def(MemRefType)
    src = operand_def(MemRefType)

    def __init__(
        self,
        source: Value,
        destination: Value,
        async_dependencies: Sequence[Value] = (),
        is_async: bool = False,
    ) -> None:
        super().__init__(
            operands=[async_dependencies, destination, source], result_types=[token_type(is_async)]
        )

    def verify_(self) -> None:
        verify_copy(self.src.type, self.dst.type)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        token, dependencies = parse_async(parser)
        start, names = parser.pos, parse_names(parser, 2)
        parser.parse_punctuation(":")
        types = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
        destination, source = parser.resolve_operands(names, types, start)
        op = cls(source, destination, dependencies, bool(token))
        return with_attr_dict(op, parser.parse_optional_attr_dict())

    def print(self, printer: Printer) -> None:
        print_async(printer, self.asyncToken, self.asyncDependencies)
        print_parts(printer, " ", [self.dst, self.src], " : ", self.dst.type, ", ", self.src.type)
        print_attr_dict(printer, self)
