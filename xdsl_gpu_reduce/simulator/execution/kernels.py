"""Kernels and device functions: their memory, and running a grid of them."""

import math
from collections.abc import Sequence

import numpy as np
from xdsl.dialects.builtin import DictionaryAttr, FunctionType, IntegerAttr
from xdsl.ir import Operation, SSAValue
from xdsl.utils.hints import isa

from xdsl_gpu_reduce.errors import Refusal
from xdsl_gpu_reduce.simulator.execution.decoder import Decoder, refusing
from xdsl_gpu_reduce.simulator.machine.faults import Fault, Problem, Shape, over_limit
from xdsl_gpu_reduce.simulator.machine.state import Datum, Machine, RunRegion, Session
from xdsl_gpu_reduce.simulator.memory.buffers import Space
from xdsl_gpu_reduce.simulator.memory.layout import Layout
from xdsl_gpu_reduce.simulator.values.attributes import data, number, numbers
from xdsl_gpu_reduce.simulator.values.elements import I64, Array
from xdsl_gpu_reduce.simulator.values.value import Value, uniform
from xdsl_gpu_reduce.targets import resolve_target
from xdsl_gpu_reduce.targets.chips import DEFAULT_CHIP, MAX_BLOCK_SIZE

# Batches this large hide Python's cost for each op, and their values still fit in a cache.
_BATCH_THREADS = 1 << 16
_BATCH_BYTES = 1 << 27


def thread_id(m: Machine, axis: int) -> Array:
    return _coordinate(m.thread, m.block_shape, axis)


def block_id(m: Machine, axis: int) -> Array:
    return _coordinate(np.arange(m.blocks.start, m.blocks.stop).reshape(-1, 1, 1), m.grid, axis)


def _coordinate(linear: Array, shape: Shape, axis: int) -> Array:
    if shape[axis] == 1:
        return np.zeros((1, 1, 1), np.int64)
    return linear // math.prod(shape[:axis]) % shape[axis]


def parameter_count(op: Operation) -> int:
    """How many block arguments come before the attributions."""
    if isinstance(type := op.get_attr_or_prop("function_type"), FunctionType):
        return len(type.inputs)
    if op.name == "llvm.func":
        return len(op.regions[0].blocks[0].args)
    return sum(argument.type.name == "index" for argument in op.regions[0].blocks[0].args)


def decode_function(op: Operation, decoder: Decoder) -> RunRegion:
    """The body of a function or a `gpu.launch`, which allocates its attributions itself."""
    body = decoder.region(op.regions[0])
    attributions = op.regions[0].blocks[0].args[parameter_count(op) :]
    shared = number(op, "workgroup_attributions")
    spaces = [Space.WORKGROUP] * shared + [Space.PRIVATE] * (len(attributions) - shared)
    alignments = _alignments(op, "workgroup", shared) + _alignments(op, "private", len(spaces))

    def run(m: Machine, arguments: Sequence[Datum]) -> list[Datum]:
        with refusing(op):
            memrefs = [
                Layout(argument.type).declare(m, op, decoder.chip, space, argument, alignment)
                for argument, space, alignment in zip(
                    attributions, spaces, alignments, strict=False
                )
            ]
        return body(m, (*arguments, *memrefs))

    return run


def _alignments(op: Operation, space: str, count: int) -> list[int]:
    entries: Sequence[DictionaryAttr] = data(op, f"{space}_attrib_attrs") or ()
    declared = [entry.data.get("llvm.align") for entry in entries] + [None] * count
    return [a.value.data if isa(a, IntegerAttr) else 0 for a in declared[:count]]


def known_shape(op: Operation, what: str) -> Shape | None:
    """The kernel's `known_block_size` or `known_grid_size`."""
    sizes = numbers(op, f"known_{what}_size") or numbers(op, f"gpu.known_{what}_size")
    if what == "block" and not sizes:
        sizes = numbers(op, "nvvm.reqntid") or numbers(op, "rocdl.reqd_work_group_size")
    x, y, z, *_ = *sizes, 1, 1, 1
    return (x, y, z) if sizes else None


def size_operands(launch: Operation, what: str) -> Sequence[SSAValue]:
    """The three operands of either launch op that give its `grid` or its `block`."""
    sizes = [operand for operand in launch.operands if operand.type.name != "gpu.async.token"]
    return sizes[:3] if what == "grid" else sizes[3:6]


class Kernel:
    """A `gpu.func` or the body of a `gpu.launch`, decoded for a chip."""

    def __init__(self, op: Operation, chip: str | None, subgroup_size: int | None) -> None:
        target = resolve_target(op, chip, subgroup_size, DEFAULT_CHIP)
        self.op = op
        self.decoder = Decoder(target.chip, target.subgroup_size or 32)
        self._count = parameter_count(op)
        self._body = decode_function(op, self.decoder)

    def run(
        self,
        session: Session,
        grid: Shape,
        block: Shape,
        arguments: Sequence[Datum] = (),
        captured: dict[int, Datum] | None = None,
        dynamic_workgroup_bytes: int | None = None,
        max_blocks: int | None = None,
    ) -> None:
        total, done, batch = min(math.prod(grid), max_blocks or math.prod(grid)), 0, 1
        self._check_sizes(session, grid, block, total)
        # One block goes first: it shows the memory that a block needs, and an endless loop soon.
        while done < total:
            blocks = range(done, min(done + batch, total))
            m = Machine(session, self.decoder.subgroup_size, block, grid, blocks)
            m.values.update(captured or {})
            m.dynamic_workgroup_bytes = dynamic_workgroup_bytes
            with np.errstate(all="ignore"):
                self._body(m, _launch_arguments(m, self.op) or arguments[: self._count])
            done = blocks.stop
            if session.progress:
                session.progress(done, total)
            if done == 1 and total > 1:
                # Memory has shadows, for races and causes, of up to 80 bytes for each of its own.
                size = 80 * m.peak_bytes + 8 * m.lane_count * _scalar_count(m, self.decoder)
                batch = max(1, min(_BATCH_THREADS // m.lane_count, _BATCH_BYTES // size))

    def _check_sizes(self, session: Session, grid: Shape, block: Shape, blocks: int) -> None:
        threads, limit = math.prod(block), session.limits.threads
        if min(*grid, *block) < 1:
            message = f"is launched with the grid {grid} and the block {block}; sizes start at 1"
            raise Refusal(message, self.op)
        if threads > MAX_BLOCK_SIZE:
            message = f"is launched with {threads} threads in a block; the most is {MAX_BLOCK_SIZE}"
            raise Refusal(message, self.op)
        if (threads := threads * blocks) > limit:
            message = f"is launched with {threads:,} threads, above the limit of {limit:,}"
            raise over_limit(self.op, "threads", message)
        for what, shape in (("block", block), ("grid", grid)):
            if (known := known_shape(self.op, what)) not in (None, shape):
                message = f"has known_{what}_size {known}, but is launched with {shape}"
                raise Fault(Problem.LAUNCH, self.op, message)


def _scalar_count(m: Machine, decoder: Decoder) -> int:
    values = (value for value in m.values.values() if isinstance(value, Value))
    return decoder.op_count + sum(value.bits.shape[2] - 1 for value in values)


def _launch_arguments(m: Machine, op: Operation) -> list[Value]:
    """The ids and sizes that the body of a `gpu.launch` takes."""
    if op.name != "gpu.launch":
        return []
    if parameter_count(op) != 12:
        raise Refusal("has clusters of blocks, which the simulator does not support", op)
    ids = [Value(I64.wrap(read(m, axis))) for read in (block_id, thread_id) for axis in range(3)]
    return ids + [uniform(I64, size) for size in (*m.grid, *m.block_shape)]
