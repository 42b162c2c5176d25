"""Runs GPU kernels on the CPU, lane by lane, and finds what hardware would hide.

It takes the meaning of each instruction from the vendors' manuals and never imports the
lowering, so that one mistake cannot appear on both sides. Each folder imports only from those
before it: `values`, `machine`, `memory`, `execution`, `ops`.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from xdsl.dialects.builtin import MemRefType, VectorType
from xdsl.ir import Operation
from xdsl.traits import SymbolTable

from xdsl_gpu_reduce.errors import Refusal
from xdsl_gpu_reduce.simulator import ops as ops  # Registers them.
from xdsl_gpu_reduce.simulator.execution.decoder import Decoder, refusing
from xdsl_gpu_reduce.simulator.execution.kernels import Kernel, decode_function
from xdsl_gpu_reduce.simulator.execution.signatures import (
    captures,
    find_kernel,
    is_constant,
    parameters,
)
from xdsl_gpu_reduce.simulator.machine.faults import Fault, Limits, Problem, Shape
from xdsl_gpu_reduce.simulator.machine.state import Datum, Machine, Progress, Session
from xdsl_gpu_reduce.simulator.memory.buffers import MemRef, Space
from xdsl_gpu_reduce.simulator.memory.layout import Layout, read_array, write_array
from xdsl_gpu_reduce.simulator.values.attributes import constant_value
from xdsl_gpu_reduce.simulator.values.elements import Array, Element, element_of, length_of
from xdsl_gpu_reduce.simulator.values.value import Value

__all__ = ["Fault", "Launcher", "Limits", "Problem", "launch", "run_main"]

Sizes = int | Sequence[int]


def as_shape(sizes: Sizes) -> Shape:
    given = [int(size) for size in np.atleast_1d(sizes)]
    if not 1 <= len(given) <= 3:
        raise Refusal(f"a block or grid has one to three dimensions, not {tuple(given)}")
    x, y, z, *_ = *given, 1, 1
    return x, y, z


class Launcher:
    """A kernel that is decoded once and can be launched many times, as `launch` does it.

    Make a new one after changing the module.
    """

    def __init__(
        self,
        module: Operation,
        kernel: str | None = None,
        *,
        chip: str | None = None,
        subgroup_size: int | None = None,
    ) -> None:
        self.op = find_kernel(module, kernel)
        self.kernel = Kernel(self.op, chip, subgroup_size)
        self.parameters = parameters(self.op)
        self._constants: dict[int, Datum] = {}
        for value in captures(self.op) if self.op.name == "gpu.launch" else ():
            if is_constant(value) and isinstance(value.owner, Operation):
                with refusing(value.owner):
                    self._constants[id(value)] = constant_value(value.owner)

    def __call__(
        self,
        args: Sequence[Any],
        *,
        block: Sizes,
        grid: Sizes = 1,
        limits: Limits | None = None,
        progress: Progress | None = None,
    ) -> None:
        if len(args) != len(self.parameters):
            raise Refusal(f"takes {len(self.parameters)} arguments, not {len(args)}", self.op)
        session = Session(limits or Limits(), progress=progress, write=sys.stdout.write)
        bound = self._bind(Machine(session), args)
        self.run(session, bound, as_shape(block), as_shape(grid))
        written = [
            (position, arg, memref)
            for position, (arg, memref) in enumerate(zip(args, bound, strict=True))
            if isinstance(memref, MemRef) and memref.buffer.written
        ]
        for position, arg, _ in written:
            if not arg.flags.writeable:
                raise Refusal(f"stores to argument {position}, a read-only array", self.op)
        for position, arg, memref in written:
            layout = Layout(self.parameters[position].type)
            bits = read_array(memref, layout).reshape(arg.shape)
            arg[...] = bits if arg.dtype.kind in "ub" else layout.element.decode(bits)

    def run(
        self,
        session: Session,
        bound: Sequence[Datum],
        block: Shape,
        grid: Shape,
        max_blocks: int | None = None,
    ) -> None:
        """Runs on arguments that are already in the simulator's own form."""
        captured = self._constants | dict(zip(map(id, self.parameters), bound, strict=True))
        self.kernel.run(session, grid, block, bound, captured, max_blocks=max_blocks)

    def _bind(self, host: Machine, args: Sequence[Any]) -> list[Datum]:
        bound: list[Datum] = []
        with refusing(self.op), np.errstate(all="ignore"):
            for position, parameter in enumerate(self.parameters):
                if isinstance(parameter.type, MemRefType):
                    bound.append(self._memref(host, args, position, bound))
                else:
                    bound.append(self.scalar(args[position], position))
        return bound

    def scalar(self, arg: Any, position: int) -> Value:
        type = self.parameters[position].type
        element, array = element_of(type), np.asarray(arg)
        if array.size != length_of(type) or not _holds_numbers(array, element):
            raise Refusal(f"takes {type} as argument {position}, not {arg!r}", self.op)
        return Value(element.encode(array.reshape(1, 1, -1)))

    def _memref(
        self, host: Machine, args: Sequence[Any], position: int, bound: Sequence[Datum]
    ) -> MemRef:
        type = self.parameters[position].type
        layout, arg = Layout(type), args[position]
        expected = f"takes {type} as argument {position}"
        if not isinstance(arg, np.ndarray):
            raise Refusal(f"{expected}: pass a NumPy array, not {arg.__class__.__name__}", self.op)
        array: Array = args[position]
        vector = isinstance(layout.type.element_type, VectorType)
        shape = (*layout.shape, layout.length) if vector else layout.shape
        if array.ndim != len(shape) or any(
            n not in (None, size) for n, size in zip(shape, array.shape, strict=True)
        ):
            raise Refusal(f"{expected}, but the array has the shape {array.shape}", self.op)
        if not _stores(array.dtype, layout.element):
            raise Refusal(f"{expected}, but the array has the dtype {array.dtype}", self.op)
        for earlier, memref in enumerate(bound):
            if isinstance(memref, MemRef) and np.shares_memory(args[earlier], array):
                if args[earlier] is array and self.parameters[earlier].type == type:
                    return memref
                raise Refusal(
                    f"gets overlapping arrays as arguments {earlier} and {position}", self.op
                )
        memref = layout.allocate(host, self.op, Space.GLOBAL, array.shape[: len(layout.shape)])
        write_array(memref, layout, layout.element.encode(array.reshape(-1)))
        return memref


def _holds_numbers(array: Array, element: Element) -> bool:
    if array.dtype == object:
        return all(isinstance(item, int) for item in array.flat)
    return array.dtype.kind in ("iub" if element.floating is None else "iubfV")


def _stores(dtype: np.dtype[Any], element: Element) -> bool:
    if element.floating is not None:
        return dtype == element.floating
    if dtype.kind in "iu":
        return dtype.itemsize == element.size
    return dtype.kind == "O" or (dtype.kind == "b" and element.width == 1)


def launch(
    module: Operation,
    kernel: str | None,
    args: Sequence[Any],
    *,
    block: Sizes,
    grid: Sizes = 1,
    chip: str | None = None,
    subgroup_size: int | None = None,
    limits: Limits | None = None,
    progress: Progress | None = None,
) -> None:
    """Runs a kernel on NumPy arrays, in place. `kernel` may be None if the module has only one.

    A memref takes an array of its shape and element size; `docs/simulator.md` has the details.
    Raises `Fault` if the program is wrong and `Refusal` for bad arguments, unsupported ops and
    limits. The arrays are then unchanged.
    """
    launcher = Launcher(module, kernel, chip=chip, subgroup_size=subgroup_size)
    launcher(args, block=block, grid=grid, limits=limits, progress=progress)


def run_main(
    module: Operation,
    *,
    entry: str = "main",
    chip: str | None = None,
    subgroup_size: int | None = None,
    limits: Limits | None = None,
    progress: Progress | None = None,
    write: Callable[[str], object] | None = None,
) -> None:
    """Runs a host function and the kernels that it launches. `write` gets what it prints."""
    entry = entry.removeprefix("@")
    function = SymbolTable.lookup_symbol(module, entry)
    if function is None or function.name != "func.func" or not function.regions[0].blocks:
        raise Refusal(f"the module has no function @{entry}; to run a bare kernel, use `check`")
    if function.regions[0].blocks[0].args:
        raise Refusal("is the entry point, so it cannot take arguments", function)
    session = Session(limits or Limits(), progress=progress, write=write or sys.stdout.write)
    body = decode_function(function, Decoder(None, options=(chip, subgroup_size)))
    with np.errstate(all="ignore"):
        body(Machine(session), ())
