"""What a kernel may ask of the device, apart from ids and lane exchanges."""

from collections.abc import Sequence

from xdsl.dialects.builtin import DYNAMIC_INDEX, BytesAttr, MemRefType, StringAttr, i8
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import MemoryWriteEffect

from xdsl_gpu_reduce.dialects.gpu.attributes import AddressSpace, AddressSpaceAttr
from xdsl_gpu_reduce.dialects.syntax import PureOp, Value

_BYTES = MemRefType(i8, [DYNAMIC_INDEX], memory_space=AddressSpaceAttr(AddressSpace.WORKGROUP))


@irdl_op_definition
class DynamicSharedMemoryOp(PureOp):
    """The workgroup memory whose size the launch gives."""

    name = "gpu.dynamic_shared_memory"

    result = result_def(_BYTES)

    assembly_format = "attr-dict `:` type($result)"

    def __init__(self) -> None:
        super().__init__(result_types=[_BYTES])


@irdl_op_definition
class PrintfOp(IRDLOperation):
    name = "gpu.printf"

    format = prop_def(StringAttr | BytesAttr)  # xDSL reads an escaped accent as bytes.
    args = var_operand_def()

    traits = traits_def(MemoryWriteEffect())

    assembly_format = "$format attr-dict (`,` $args^ `:` type($args))?"

    def __init__(self, format: str, args: Sequence[Value] = ()) -> None:
        super().__init__(operands=[args], properties={"format": StringAttr(format)})
