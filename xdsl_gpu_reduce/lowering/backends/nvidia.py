"""NVIDIA's back end (PTX ISA 9.1, shfl.sync).

Unlike `gpu.shuffle`, `nvvm.shfl.sync` takes a member mask, and MLIR never moves it. The mask names
exactly the active lanes: PTX does not say what naming a lane that never existed does.
"""

from collections.abc import Callable, Iterator

from xdsl.dialects.builtin import f32
from xdsl.ir import Operation, SSAValue

from xdsl_gpu_reduce.analysis.convergence import Convergence
from xdsl_gpu_reduce.analysis.shape import BlockShape
from xdsl_gpu_reduce.dialects import nvvm
from xdsl_gpu_reduce.lowering.backends.nvidia_redux import redux
from xdsl_gpu_reduce.lowering.backends.nvidia_votes import Votes
from xdsl_gpu_reduce.lowering.emit.backend import Backend, Read
from xdsl_gpu_reduce.lowering.emit.integers import Int
from xdsl_gpu_reduce.lowering.emit.threads import Threads
from xdsl_gpu_reduce.lowering.plan.costs import Work
from xdsl_gpu_reduce.lowering.plan.routes import Move, Price, Route, Shortcut

_SHUFFLE = Price(per_word=1, per_step=0.3)
_MODES = {mode: nvvm.ShflKindAttr(mode) for mode in nvvm.ShflKind}


class NvidiaBackend(Backend):
    needs_structure = True

    def moves(self, route: Route, bits: int) -> Iterator[Move]:
        def read(threads: Threads, word: SSAValue) -> SSAValue:
            offset = Int.of(threads.emit, route.flip)
            if route.fixed:
                return _shfl(threads, nvvm.ShflKind.IDX, word, offset, stays=31 & ~route.fixed)
            return _shfl(threads, nvvm.ShflKind.BFLY, word, offset)

        yield Read(route.source, _SHUFFLE, read, (f32,))

    def shortcut(self, work: Work, bits: int, lanes: int) -> Shortcut | None:
        return (
            work.kind and redux(self.features, work.kind, work.type) if bits == lanes - 1 else None
        )

    def smallest_group(self, shape: BlockShape) -> int:
        """With an unknown block size, the member mask is constant only for whole subgroups."""
        return 4 if shape.size else self.largest_group

    def active_masks(
        self, threads: Threads, convergence: Convergence, function: Operation
    ) -> Callable[[Operation], Int]:
        return Votes(threads, convergence).at

    def needs_inlining(self, is_called: bool) -> bool:
        return True

    def read_lane(self, threads: Threads, bits: int, source: Int, word: SSAValue) -> SSAValue:
        return _shfl(threads, nvvm.ShflKind.IDX, word, source)


def _shfl(
    threads: Threads, mode: nvvm.ShflKind, word: SSAValue, offset: Int, stays: int = 0
) -> SSAValue:
    """`stays` is the segment mask: the bits of its own number that a lane keeps."""
    control = threads.emit.constant(stays << 8 | 31)
    operands = (threads.active_mask.value, word, offset.value, control)
    return threads.emit.value("nvvm.shfl.sync", operands, word.type, kind=_MODES[mode])
