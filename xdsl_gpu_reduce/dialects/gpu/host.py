"""What the host does around a launch: memory, waiting and the choice of device."""

from collections.abc import Sequence

from xdsl.dialects import gpu as stock
from xdsl.dialects.builtin import MemRefType
from xdsl.ir import Operation
from xdsl.irdl import operand_def, opt_result_def, var_operand_def

from xdsl_gpu_reduce.dialects.access import verify_copy
from xdsl_gpu_reduce.dialects.extension import Extension, adds_syntax, redefines
from xdsl_gpu_reduce.dialects.gpu.streams import ASYNC, Async, token_type
from xdsl_gpu_reduce.dialects.syntax import Value


@adds_syntax
class HostRegisterOp(Extension, stock.HostRegisterOp):
    assembly_format = "$value attr-dict `:` type($value)"


@adds_syntax
class HostUnregisterOp(Extension, stock.HostUnregisterOp):
    assembly_format = "$value attr-dict `:` type($value)"


@adds_syntax
class SetDefaultDeviceOp(Extension, stock.SetDefaultDeviceOp):
    assembly_format = "attr-dict $devIndex"


class _AsyncOp(Extension):
    custom_directives = (Async,)


@adds_syntax
class WaitOp(_AsyncOp, stock.WaitOp):
    assembly_format = f"{ASYNC} attr-dict"


@adds_syntax
class AllocOp(_AsyncOp, stock.AllocOp):
    assembly_format = (
        f"{ASYNC} (`host_shared` $hostShared^)? ` ` `(` $dynamicSizes `)` "
        "(`[` $symbolOperands^ `]`)? attr-dict `:` type($result)"
    )


class _UnsegmentedOp(_AsyncOp):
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

    assembly_format = f"{ASYNC} $buffer attr-dict `:` type($buffer)"

    def __init__(
        self,
        buffer: Value,
        async_dependencies: Sequence[Value] = (),
        is_async: bool = False,
    ) -> None:
        super().__init__(operands=[async_dependencies, buffer], result_types=[token_type(is_async)])


@redefines(stock.MemcpyOp)
class MemcpyOp(_UnsegmentedOp):
    asyncDependencies = var_operand_def(stock.AsyncTokenType)
    dst = operand_def(MemRefType)
    src = operand_def(MemRefType)

    assembly_format = f"{ASYNC} $dst `,` $src `:` type($dst) `,` type($src) attr-dict"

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
