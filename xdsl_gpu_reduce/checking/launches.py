"""What a module says about how its kernels are launched."""

from collections.abc import Sequence

from xdsl.ir import Operation, SSAValue

from xdsl_gpu_reduce.simulator.execution.decoder import lookup
from xdsl_gpu_reduce.simulator.execution.kernels import known_shape, size_operands
from xdsl_gpu_reduce.simulator.execution.signatures import is_constant
from xdsl_gpu_reduce.simulator.machine.faults import Shape
from xdsl_gpu_reduce.simulator.memory.layout import Layout
from xdsl_gpu_reduce.simulator.values.attributes import number


def static_shape(memref: SSAValue) -> tuple[int | None, ...]:
    """The sizes, as far as the type or a cast's source shows them."""
    owner = memref.owner
    is_cast = isinstance(owner, Operation) and owner.name == "memref.cast"
    if isinstance(owner, Operation) and is_cast and owner.operands[0].type.name == "memref":
        inner = static_shape(owner.operands[0])
        if None not in inner:
            return inner
    return Layout(memref.type).shape


def static_number(value: SSAValue) -> int | None:
    owner = value.owner
    if not isinstance(owner, Operation):
        return None
    if is_constant(value):
        return number(owner, "value")
    if owner.name == "memref.dim" and owner.operands[0].type.name == "memref":
        shape = dict(enumerate(static_shape(owner.operands[0])))
        return shape.get(-1 if (axis := static_number(owner.operands[1])) is None else axis)
    return None


def _static(sizes: Sequence[SSAValue]) -> Shape | None:
    x, y, z = map(static_number, sizes)
    return (x, y, z) if x and y and z else None


def promised(kernel: Operation, what: str) -> Shape | None:
    """The `block` or `grid` that a lowering may rely on."""
    if kernel.name == "gpu.launch":
        return _static(size_operands(kernel, what))
    return known_shape(kernel, what)


def launched(kernel: Operation, what: str) -> list[Shape]:
    """Each `block` or `grid` that the kernel is known to be launched with."""
    if shape := promised(kernel, what):
        return [shape]
    root = kernel.get_toplevel_object()
    calls = (op for op in root.walk() if op.name == "gpu.launch_func")
    shapes = (_static(size_operands(op, what)) for op in calls if lookup(op, "kernel") is kernel)
    return list(dict.fromkeys(filter(None, shapes)))
