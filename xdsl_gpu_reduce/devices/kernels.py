"""A kernel on a real device: checks each launch, and compiles once for each block shape."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from xdsl_gpu_reduce.devices.binding import Signature
from xdsl_gpu_reduce.devices.interface import Device, LoadedKernel
from xdsl_gpu_reduce.dialects import gpu
from xdsl_gpu_reduce.errors import Refusal
from xdsl_gpu_reduce.ir.printing import to_text
from xdsl_gpu_reduce.lowering.program import Options
from xdsl_gpu_reduce.simulator import Sizes, as_shape
from xdsl_gpu_reduce.simulator.execution.decoder import refusing
from xdsl_gpu_reduce.simulator.execution.kernels import known_shape
from xdsl_gpu_reduce.simulator.execution.signatures import dispatch_parameters, parameters
from xdsl_gpu_reduce.simulator.machine.faults import Fault, Problem, Shape
from xdsl_gpu_reduce.simulator.machine.state import Datum, Session
from xdsl_gpu_reduce.simulator.memory.buffers import MemRef, Space
from xdsl_gpu_reduce.simulator.memory.layout import Layout
from xdsl_gpu_reduce.simulator.values.attributes import keyword, number
from xdsl_gpu_reduce.targets.chips import MAX_BLOCK_SIZE
from xdsl_gpu_reduce.toolchain.outlining import isolate


@dataclass(frozen=True)
class _Source:
    """Compares by its text, so that separate calls of `launch` share a compilation."""

    text: str
    entry: str
    module: ModuleOp = field(compare=False)


@lru_cache(maxsize=128)
def _load(device: Device, source: _Source, block: Shape, options: Options) -> LoadedKernel:
    return device.load(source.module, source.entry, block, options)


def _refuse_what_would_differ(kernel: Operation, isolated: gpu.ModuleOp) -> None:
    if isinstance(kernel, gpu.LaunchOp) and kernel.cluster_size:
        raise Refusal("has clusters of blocks, which the launcher does not support", kernel)
    if dispatch_parameters(kernel):
        raise Refusal("reads IREE's bindings, which only IREE can pass to a device", kernel)
    # Each kernel is compiled alone, so neither the host nor another kernel would see its stores.
    for op in isolated.body.ops:
        if op.name == "memref.global":
            type = op.get_attr_or_prop("type")
            assert type is not None
            with refusing(op):
                is_local = Layout(type).space in (Space.WORKGROUP, Space.PRIVATE)
        else:
            is_local = op.name != "llvm.mlir.global" or number(op, "addr_space") == 3
        if not is_local and op.get_attr_or_prop("constant") is None:
            raise Refusal(
                "is a variable that a kernel on a device uses; pass it as an argument", op
            )


class DeviceKernel:
    def __init__(self, device: Device, options: Options, op: Operation) -> None:
        self._device, self._options, self._op = device, options, op
        isolated = isolate(op)
        _refuse_what_would_differ(op, isolated)
        function, module = next(iter(isolated.body.ops)), ModuleOp([isolated])
        self._source = _Source(
            to_text(module, generic=True, positions=True), keyword(function, "sym_name"), module
        )
        self._signature = Signature(op, parameters(function))
        self._captures = [id(value) for value in parameters(op)]
        self._known = {what: known_shape(function, what) for what in ("block", "grid")}
        self._loaded: dict[Shape, LoadedKernel] = {}

    def __call__(self, args: Sequence[Any], *, block: Sizes, grid: Sizes, **_: object) -> None:
        """Launches on a caller's arrays."""
        block, grid = as_shape(block), as_shape(grid)
        arguments, copy_back = self._signature.from_caller(self._device, args)
        self._compiled_for(grid, block)(arguments, grid, 0)
        if copy_back:
            copy_back()

    def run(
        self,
        session: Session,
        grid: Shape,
        block: Shape,
        arguments: Sequence[Datum],
        captured: dict[int, Datum] | None,
        dynamic_workgroup_bytes: int | None,
    ) -> None:
        """Launches for simulated host code, whose buffers go to the device and back."""
        values = arguments if captured is None else [captured[key] for key in self._captures]
        buffers = [value.buffer for value in values if isinstance(value, MemRef)]
        if any(buffer.freed for buffer in buffers):
            raise Fault(Problem.ADDRESS, self._op, "gets memory that was freed")
        loaded = self._compiled_for(grid, block)
        loaded(self._signature.from_simulator(values), grid, dynamic_workgroup_bytes or 0)
        for buffer in buffers:
            buffer.defined = None  # A device does not say which bytes it wrote.

    def _compiled_for(self, grid: Shape, block: Shape) -> LoadedKernel:
        if block not in self._loaded:
            threads, limit = math.prod(block), min(self._device.max_threads, MAX_BLOCK_SIZE)
            if threads > limit:
                message = f"is launched with {threads} threads in a block; the most is {limit}"
                raise Refusal(message, self._op)
            self._check("block", block, self._device.max_block)
        self._check("grid", grid, self._device.max_grid(block))
        if block not in self._loaded:
            self._loaded[block] = _load(self._device, self._source, block, self._options)
        return self._loaded[block]

    def _check(self, what: str, shape: Shape, limit: Shape) -> None:
        if not (0 < shape[0] <= limit[0] and 0 < shape[1] <= limit[1] and 0 < shape[2] <= limit[2]):
            allowed = f"{self._device.name} takes (1, 1, 1) to {limit}"
            raise Refusal(f"is launched with the {what} {shape}; {allowed}", self._op)
        if (known := self._known[what]) not in (None, shape):
            message = f"has known_{what}_size {known}, but is launched with {shape}"
            raise Fault(Problem.LAUNCH, self._op, message)
