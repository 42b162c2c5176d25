"""Checks a caller's arrays and numbers against a kernel's parameters, and describes them."""

import struct
import sys
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
from xdsl.dialects.builtin import MemRefType
from xdsl.ir import Operation, SSAValue

from xdsl_gpu_reduce.devices.interface import Argument, Descriptor, Device, Pointer
from xdsl_gpu_reduce.errors import Refusal
from xdsl_gpu_reduce.ir.ops import Is, op_is
from xdsl_gpu_reduce.simulator.execution.arguments import (
    check_array,
    copy_in,
    copy_out,
    earlier_use,
    mismatch,
    scalar_value,
)
from xdsl_gpu_reduce.simulator.execution.decoder import refusing
from xdsl_gpu_reduce.simulator.machine.faults import Limits
from xdsl_gpu_reduce.simulator.machine.state import Datum, Machine, Session
from xdsl_gpu_reduce.simulator.memory.buffers import MemRef, Space, row_major, to_words
from xdsl_gpu_reduce.simulator.memory.layout import Layout, is_buffer
from xdsl_gpu_reduce.simulator.values.elements import Array, Unsupported, require_whole_bytes
from xdsl_gpu_reduce.simulator.values.value import Value

_FLOAT_FORMATS = {"f32": "<f", "f64": "<d"}


class _Parameter:
    def __init__(self, kernel: Operation, position: int, value: SSAValue) -> None:
        self.kernel, self.position, self.type = kernel, position, value.type
        self.layout = Layout(self.type if is_buffer(self.type) else MemRefType(self.type, []))
        self.element, self.item_size = self.layout.element, self.layout.item_size
        require_whole_bytes(self.layout.type.element_type)

    def refusal(self, problem: str) -> Refusal:
        return mismatch(self.kernel, self.position, self.type, problem)


class _ScalarParameter(_Parameter):
    def from_caller(self, arg: Any) -> bytes:
        element = self.element
        if self.layout.length == 1:  # Python's own numbers take a short cut past NumPy.
            if type(arg) is int and element.floating is None:
                return (arg & element.ones).to_bytes(element.size, "little")
            if type(arg) is float and element.name in _FLOAT_FORMATS and abs(arg) < 1e38:
                return struct.pack(_FLOAT_FORMATS[element.name], arg)
        with np.errstate(all="ignore"):
            return self.from_simulator(scalar_value(self.kernel, self.position, self.type, arg))

    def from_simulator(self, value: Value) -> bytes:
        return to_words(value.bits.ravel(), self.element).tobytes().ljust(self.item_size, b"\0")


class _MemrefParameter(_Parameter):
    def __init__(self, kernel: Operation, position: int, value: SSAValue) -> None:
        super().__init__(kernel, position, value)
        if self.layout.space in (Space.WORKGROUP, Space.PRIVATE):
            raise Unsupported(f"takes {self.type}, but a launch can pass only global memory")
        self.rank = len(self.layout.shape)
        self.is_written = not all(
            op_is(use.operation, Is.LOAD) or use.operation.name == "memref.dim"
            for use in value.uses
        )
        if (strides := self.layout.type.get_strides()) is None:
            raise Unsupported(f"takes {self.type}, whose layout is not strided")
        self.strides, self.offset = strides, self.layout.type.get_offset()
        self.is_row_major = self.layout.type.layout.name == "none"
        self._checked: tuple[object, tuple[int, ...] | None] = (None, None)

    def strides_of(self, array: Array) -> tuple[int, ...] | None:
        """In elements, if the kernel can use the array as it lies. Refuses one that is unfit."""
        key, strides = self._checked
        if (new_key := (array.shape, array.strides, array.dtype)) != key:
            check_array(self.kernel, self.position, self.layout, array)
            strides = self._find_strides(array)
            self._checked = new_key, strides
        return strides

    def _find_strides(self, array: Array) -> tuple[int, ...] | None:
        if self.layout.is_pointer:
            return (1,)
        element, sizes = self.element, array.shape[: self.rank]
        is_exact = element.width == 8 * element.size or array.dtype.kind == "b"
        if not is_exact or array.dtype.kind == "O" or not array.dtype.isnative:
            return None
        vector, steps = array.shape[self.rank :], array.strides[self.rank :]
        wanted = row_major(vector, element.size)
        if any(n > 1 and a != b for n, a, b in zip(vector, steps, wanted, strict=True)):
            return None
        dense = cast(tuple[int, ...], row_major(sizes, 1))
        strides: list[int] = []
        for axis, size in enumerate(sizes):
            stated = dense[axis] if self.is_row_major else self.strides[axis]
            stride, rest = divmod(array.strides[axis], self.item_size)
            if size == 1 or 0 in sizes:  # No stride is ever used, and libraries give any.
                stride = dense[axis] if stated is None else stated
            elif rest or stride < 0 or stated not in (None, stride):
                return None
            strides.append(stride)
        return tuple(strides)

    def in_place(self, array: Array) -> Descriptor | None:
        """For a NumPy array whose own bytes can go to the device and back."""
        strides, flags = self.strides_of(array), array.flags
        if strides is None or not flags.c_contiguous or (self.is_written and not flags.writeable):
            return None
        if self.offset or self.item_size != self.layout.length * self.element.size:
            return None
        pointer = Pointer(np.asarray(array).reshape(-1).view(np.uint8), 0, self.is_written)
        return Descriptor(pointer, 0, array.shape[: self.rank], strides)

    def on_device(self, device: Device, arg: object) -> Descriptor:
        try:
            borrowed = device.borrow(arg)
        except ValueError as error:
            raise self.refusal(f", but the array {error}") from None
        if borrowed is None:
            raise self.refusal(f": pass a NumPy array, not {arg.__class__.__name__}")
        view, pointer = borrowed
        if (strides := self.strides_of(view)) is None:
            raise self.refusal(
                f", but the array has the dtype {view.dtype} and strides of {view.strides} bytes; "
                "make it contiguous, or give the memref a strided layout"
            )
        if cast(int, pointer.memory) % self.layout.alignment:
            raise self.refusal(", but the array is not aligned to its elements")
        offset = self.offset or 0
        pointer.start = -offset * self.item_size
        return Descriptor(pointer, offset, view.shape[: self.rank], strides)

    def from_simulator(self, memref: MemRef) -> Descriptor:
        size, first = self.item_size, int(memref.offset)
        offset = first // size if self.offset is None else self.offset
        pointer = Pointer(memref.buffer.bytes, first - offset * size, self.is_written)
        strides = [int(stride) // size for stride in memref.strides]
        return Descriptor(pointer, offset, [int(n) for n in memref.sizes], strides)


class Signature:
    """The parameters of a kernel. Messages name `kernel`, which may be a `gpu.launch`."""

    def __init__(self, kernel: Operation, values: Sequence[SSAValue]) -> None:
        self._kernel = kernel
        self._types = [value.type for value in values]
        with refusing(kernel):
            self._parameters = [
                (_MemrefParameter if is_buffer(value.type) else _ScalarParameter)(
                    kernel, position, value
                )
                for position, value in enumerate(values)
            ]

    def from_caller(
        self, device: Device, args: Sequence[Any]
    ) -> tuple[list[Argument], Callable[[], None] | None]:
        """The arguments, and what to call after the launch if some array had to be rearranged."""
        if len(args) != len(self._types):
            raise Refusal(f"takes {len(self._types)} arguments, not {len(args)}", self._kernel)
        bound: list[Argument] = []
        copies: list[tuple[int, Layout, MemRef, Array]] = []
        for position, (parameter, arg) in enumerate(zip(self._parameters, args, strict=True)):
            if isinstance(parameter, _ScalarParameter):
                bound.append(parameter.from_caller(arg))
            elif not isinstance(arg, np.ndarray):
                bound.append(parameter.on_device(device, arg))
            elif (earlier := earlier_use(self._kernel, self._types, args, position)) is not None:
                if parameter.is_written and not arg.flags.writeable:
                    raise parameter.refusal(", but the array is read-only")
                cast(Descriptor, bound[earlier]).pointer.is_written |= parameter.is_written
                bound.append(bound[earlier])
            elif descriptor := parameter.in_place(args[position]):
                bound.append(descriptor)
            else:
                with refusing(self._kernel):
                    memref = copy_in(_host(), self._kernel, parameter.layout, args[position])
                copies.append((position, parameter.layout, memref, args[position]))
                bound.append(parameter.from_simulator(memref))
        return self._bare(bound), self._copy_back(copies, bound) if copies else None

    def _bare(self, bound: Sequence[Argument]) -> list[Argument]:
        """An `!llvm.ptr` is bound as a memref of bytes is, and takes only the address."""
        return [
            argument.pointer
            if isinstance(argument, Descriptor) and p.layout.is_pointer
            else argument
            for p, argument in zip(self._parameters, bound, strict=True)
        ]

    def _copy_back(
        self, copies: Sequence[tuple[int, Layout, MemRef, Array]], bound: Sequence[Argument]
    ) -> Callable[[], None]:
        before = [
            (copy, copy[2].buffer.bytes.copy())
            for copy in copies
            if cast(Descriptor, bound[copy[0]]).pointer.is_written
        ]
        return lambda: copy_out(
            self._kernel,
            [copy for copy, old in before if not np.array_equal(copy[2].buffer.bytes, old)],
        )

    def from_simulator(self, values: Sequence[Datum]) -> list[Argument]:
        """For a launch by simulated host code."""
        pairs = zip(self._parameters, values, strict=True)
        return self._bare([parameter.from_simulator(value) for parameter, value in pairs])


def _host() -> Machine:
    return Machine(Session(Limits(memory=sys.maxsize)))
