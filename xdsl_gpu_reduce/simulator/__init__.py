"""Runs GPU kernels on the CPU, lane by lane, and finds what hardware would hide.

It takes the meaning of each instruction from the vendors' manuals and never imports the
lowering, so that one mistake cannot appear on both sides. Each folder imports only from those
before it: `values`, `machine`, `memory`, `execution`, `ops`.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from xdsl.ir import Operation
from xdsl.traits import SymbolTable

from xdsl_gpu_reduce.errors import Refusal
from xdsl_gpu_reduce.ir.captures import captures, is_constant
from xdsl_gpu_reduce.simulator import ops as ops  # Registers them.
from xdsl_gpu_reduce.simulator.execution.arguments import (
    check_array,
    copy_in,
    copy_out,
    earlier_use,
    mismatch,
    scalar_value,
)
from xdsl_gpu_reduce.simulator.execution.decoder import Decoder, Launchable, refusing
from xdsl_gpu_reduce.simulator.execution.kernels import Kernel, decode_function
from xdsl_gpu_reduce.simulator.execution.signatures import find_kernel, parameters
from xdsl_gpu_reduce.simulator.machine.faults import Fault, Limits, Problem, Shape
from xdsl_gpu_reduce.simulator.machine.state import Datum, Machine, Progress, Session
from xdsl_gpu_reduce.simulator.memory.buffers import MemRef
from xdsl_gpu_reduce.simulator.memory.layout import Layout, is_buffer
from xdsl_gpu_reduce.simulator.values.attributes import constant_value
from xdsl_gpu_reduce.simulator.values.value import Value

__all__ = ["Fault", "Launcher", "Limits", "Problem", "launch", "run_main"]

Sizes = int | Sequence[int]


def as_shape(sizes: Sizes) -> Shape:
    if isinstance(sizes, int):
        return sizes, 1, 1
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
            (position, Layout(self.parameters[position].type), memref, args[position])
            for position, memref in enumerate(bound)
            if isinstance(memref, MemRef) and memref.buffer.written
        ]
        copy_out(self.op, written)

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
                if is_buffer(parameter.type):
                    bound.append(self._memref(host, args, position, bound))
                else:
                    bound.append(self.scalar(args[position], position))
        return bound

    def scalar(self, arg: Any, position: int) -> Value:
        return scalar_value(self.op, position, self.parameters[position].type, arg)

    def _memref(
        self, host: Machine, args: Sequence[Any], position: int, bound: Sequence[Datum]
    ) -> Datum:
        types = [parameter.type for parameter in self.parameters]
        layout, arg = Layout(types[position]), args[position]
        if not isinstance(arg, np.ndarray):
            problem = f": pass a NumPy array, not {arg.__class__.__name__}"
            raise mismatch(self.op, position, types[position], problem)
        check_array(self.op, position, layout, args[position])
        if (earlier := earlier_use(self.op, types, args, position)) is not None:
            return bound[earlier]
        return copy_in(host, self.op, layout, args[position])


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
    kernel_for: Callable[[Operation], Launchable] | None = None,
) -> None:
    """Runs a host function and the kernels that it launches. `write` gets what it prints.

    With `kernel_for`, only the host is simulated, and what that returns runs each kernel.
    """
    entry = entry.removeprefix("@")
    function = SymbolTable.lookup_symbol(module, entry)
    if function is None or function.name != "func.func" or not function.regions[0].blocks:
        raise Refusal(f"the module has no function @{entry}; to run a bare kernel, use `launch`")
    if function.regions[0].blocks[0].args:
        raise Refusal("is the entry point, so it cannot take arguments", function)
    session = Session(limits or Limits(), progress=progress, write=write or sys.stdout.write)
    kernel_for = kernel_for or (lambda op: Kernel(op, chip, subgroup_size))
    body = decode_function(function, Decoder(None, kernel_for=kernel_for))
    with np.errstate(all="ignore"):
        body(Machine(session), ())
