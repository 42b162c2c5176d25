"""How much workgroup memory a function takes before we add ours."""

import math
from dataclasses import dataclass

from xdsl.dialects.builtin import FixedBitwidthType, IndexType, IntegerAttr, MemRefType
from xdsl.ir import Attribute, Operation
from xdsl.utils.hints import isa

from xdsl_gpu_reduce.analysis.call_graph import CallGraph
from xdsl_gpu_reduce.bits import next_power_of_two
from xdsl_gpu_reduce.dialects import gpu
from xdsl_gpu_reduce.ir.types import element_bits, element_type, length

_WORKGROUP = gpu.AddressSpaceAttr(gpu.AddressSpace.WORKGROUP)
_NUMBERED_SPACE = 3


@dataclass(frozen=True)
class MemoryUse:
    size: int
    """In bytes."""
    may_be_more: bool
    """Some of it has a size that the function does not show."""


def memory_use(graph: CallGraph, function: Operation) -> MemoryUse:
    types: dict[object, Attribute] = {}
    functions, seen, is_opaque = [function], {function}, False
    for each in functions:
        if isinstance(each, gpu.KernelOp):
            types |= {value: value.type for value in each.workgroup_attributions}
        for op in each.walk():
            if op.name in _SOURCES and _is_workgroup(type := op.results[0].type):
                types[op.properties.get("name", op)] = type  # A global counts once.
            elif op.name == "llvm.mlir.addressof":
                is_opaque |= f"<{_NUMBERED_SPACE}>" in str(op.results[0].type)
            elif (callee := graph.callee(op)) and callee not in seen:
                seen.add(callee)
                functions.append(callee)
    sizes = [_size(type) for type in types.values()]
    return MemoryUse(sum(filter(None, sizes)), is_opaque or None in sizes)


_SOURCES = ("memref.alloc", "memref.alloca", "memref.get_global", "gpu.dynamic_shared_memory")


def _is_workgroup(type: Attribute) -> bool:
    space = type.memory_space if isa(type, MemRefType) else None
    return space == _WORKGROUP or (isa(space, IntegerAttr) and space.value.data == _NUMBERED_SPACE)


def _size(type: Attribute) -> int | None:
    """With the padding that may come between it and a buffer of ours."""
    if not isa(type, MemRefType) or not type.has_static_shape():
        return None
    if not isinstance(element_type(element := type.element_type), FixedBitwidthType | IndexType):
        return None
    each = next_power_of_two(-(-length(element) * element_bits(element) // 8))
    return -(-math.prod(type.get_shape()) * each // 16) * 16
