"""Between the arrays and numbers that a caller passes, and a kernel's parameters."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.ir import Attribute, Operation

from xdsl_gpu_reduce.errors import Refusal
from xdsl_gpu_reduce.simulator.machine.state import Machine
from xdsl_gpu_reduce.simulator.memory.buffers import MemRef, Space
from xdsl_gpu_reduce.simulator.memory.layout import Layout, is_buffer, read_array, write_array
from xdsl_gpu_reduce.simulator.values.elements import (
    Array,
    Element,
    Unsupported,
    element_of,
    length_of,
    shape_of,
)
from xdsl_gpu_reduce.simulator.values.value import Value


def mismatch(kernel: Operation, position: int, type: Attribute | str, problem: str) -> Refusal:
    return Refusal(f"takes {type} as argument {position}{problem}", kernel)


def scalar_value(kernel: Operation, position: int, type: Attribute, arg: Any) -> Value:
    element, array = element_of(type), np.asarray(arg)
    if type.name == "complex" and array.size == 1 and array.dtype.kind in "iufc":
        array = array.astype(np.complex128).reshape(1).view(np.float64)
    if array.size != length_of(type) or not _holds_numbers(array, element):
        raise mismatch(kernel, position, type, f", not {arg!r}")
    return Value(element.encode(array.reshape(1, 1, -1)))


def _holds_numbers(array: Array, element: Element) -> bool:
    if array.dtype == object:
        return all(isinstance(item, int) for item in array.flat)
    return array.dtype.kind in ("iub" if element.floating is None else "iubfV")


def check_array(kernel: Operation, position: int, layout: Layout, array: Array) -> None:
    """Refuses an array whose shape or dtype is not the memref's."""
    vector = layout.type.element_type
    shape = (*layout.shape, *(shape_of(vector) if vector.name == "vector" else ()))
    if layout.is_pointer:
        if array.flags.c_contiguous and not array.dtype.hasobject:
            return
        raise mismatch(kernel, position, "!llvm.ptr", ": pass a contiguous array of numbers")
    if array.ndim != len(shape) or any(
        n not in (None, size) for n, size in zip(shape, array.shape, strict=True)
    ):
        problem = f"shape {array.shape}"
    elif not _stores(array.dtype, layout):
        problem = f"dtype {array.dtype}"
    else:
        return
    raise mismatch(kernel, position, layout.type, f", but the array has the {problem}")


def dtype_of(layout: Layout) -> np.dtype[Any]:
    """Of the arrays that a memref takes. Integers may also be unsigned."""
    element = layout.element
    if layout.type.element_type.name == "complex":
        if element.name not in ("f32", "f64"):
            raise Unsupported(f"takes {layout.type}, but NumPy has no such complex numbers")
        return np.dtype(f"c{2 * element.size}")
    return element.decode(np.zeros(0, element.dtype)).dtype


def _stores(dtype: np.dtype[Any], layout: Layout) -> bool:
    element = layout.element
    if element.floating is not None or layout.type.element_type.name == "complex":
        return dtype == dtype_of(layout)
    if dtype.kind in "iu":
        return dtype.itemsize == element.size
    return dtype.kind == "O" or (dtype.kind == "b" and element.width == 1)


def earlier_use(
    kernel: Operation, types: Sequence[Attribute], args: Sequence[Any], position: int
) -> int | None:
    """Where the same NumPy array was passed before. Copies would hide any other overlap."""
    array = args[position]
    for earlier in range(position):
        if not is_buffer(types[earlier]) or not isinstance(args[earlier], np.ndarray):
            continue
        if np.shares_memory(args[earlier], array):
            if args[earlier] is array and types[earlier] == types[position]:
                return earlier
            raise Refusal(f"gets overlapping arrays as arguments {earlier} and {position}", kernel)
    return None


def _scalars(layout: Layout, array: Array) -> Array:
    """A view of the array with the scalars that the simulator has for it."""
    if layout.is_pointer:
        return array.reshape(-1).view(np.uint8)
    return array[..., None].view(f"f{array.itemsize // 2}") if array.dtype.kind == "c" else array


def copy_in(host: Machine, kernel: Operation, layout: Layout, array: Array) -> MemRef:
    array = _scalars(layout, array)
    memref = layout.allocate(host, kernel, Space.GLOBAL, array.shape[: len(layout.shape)])
    write_array(memref, layout, layout.element.encode(array.reshape(-1)))
    return memref


def copy_out(kernel: Operation, written: Sequence[tuple[int, Layout, MemRef, Array]]) -> None:
    """Takes the position, layout, copy and array of each argument that the kernel stored to."""
    for position, _, _, array in written:
        if not array.flags.writeable:
            raise Refusal(f"stores to argument {position}, a read-only array", kernel)
    for _, layout, memref, array in written:
        array = _scalars(layout, array)
        bits = read_array(memref, layout).reshape(array.shape)
        array[...] = bits if array.dtype.kind in "ub" else layout.element.decode(bits)
