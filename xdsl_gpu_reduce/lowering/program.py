"""One rewrite's view of a module: each function's target, block shape, analyses and emitter."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

from xdsl.dialects.builtin import DenseArrayBase, UnitAttr, i32
from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter

from xdsl_gpu_reduce.analysis.convergence import Convergence, Reach
from xdsl_gpu_reduce.analysis.functions import CallGraph, function_of
from xdsl_gpu_reduce.analysis.shape import BlockShape
from xdsl_gpu_reduce.analysis.variation import Varies
from xdsl_gpu_reduce.dialects import gpu
from xdsl_gpu_reduce.errors import Refusal
from xdsl_gpu_reduce.lowering.emitter import Emitter
from xdsl_gpu_reduce.lowering.threads import Threads
from xdsl_gpu_reduce.targets import Target, resolve_target
from xdsl_gpu_reduce.targets.chips import MAX_BLOCK_SIZE

OpT = TypeVar("OpT", bound=Operation)


@dataclass(frozen=True)
class Options:
    chip: str | None = None
    """By default the `gpu.module`'s target, else `generic`."""
    subgroup_size: int | None = None
    """By default the chip's."""
    assume_full_subgroups: bool = False
    """A promise that the block size is a multiple of the subgroup size."""

    def __post_init__(self) -> None:
        resolve_target(None, self.chip, self.subgroup_size)

    def target(self, op: Operation) -> Target:
        return resolve_target(op, self.chip, self.subgroup_size)


Rewrite = Callable[[], None]
"""What is left to do once nothing can be refused any more."""


class Program:
    def __init__(
        self,
        root: Operation,
        options: Options,
        matches: Callable[[Operation], bool],
        rewriter: PatternRewriter,
    ) -> None:
        self.root, self.rewriter, self._options, self._matches = root, rewriter, options, matches
        self._threads: dict[Operation, Threads] = {}
        self._proven: list[gpu.ReduceOp] = []
        self._inferred: dict[Operation, BlockShape] = {}
        self.analyse()

    def analyse(self) -> None:
        """Forgets what was known, after a rewrite that changes calls or control flow."""
        self.graph = CallGraph(self.root, self._inferred)
        self.convergence = Convergence(
            self.graph, lambda function: self._options.target(function).subgroup_size or 64
        )

    def matched(self, op_class: type[OpT]) -> list[OpT]:
        """The ops to rewrite, in order."""
        return [op for op in self.root.walk() if self._matches(op) and isinstance(op, op_class)]

    def threads(self, op: Operation) -> Threads:
        """Those of the function that `op` is in."""
        function = function_of(op)
        if function not in self._threads:
            target = self._options.target(function)
            emit = Emitter(function.regions[0].blocks[0], self.rewriter)
            self._threads[function] = Threads(emit, target, self._shape(function, target))
        return self._threads[function]

    def reach(self, op: gpu.ReduceOp) -> Reach:
        return Reach() if op.uniform else self.convergence.reach(op, self.tolerated(op))

    def tolerated(self, op: gpu.ReduceOp) -> Varies:
        """How control may vary and still bring all threads of `op` to it."""
        spans_subgroups = isinstance(op, gpu.AllReduceOp) and not self.threads(op).is_one_subgroup
        return Varies.NEVER if spans_subgroups else Varies.BY_SUBGROUP

    def note_convergence(self) -> None:
        """Call this before lowered code hides that some result is uniform.

        A reduction that stays, and whose proof of convergence rests on that, is then marked
        `uniform` by `finish`, for the pass that takes it later.
        """
        staying = (op for op in self.root.walk() if not self._matches(op))
        unmarked = [op for op in staying if isinstance(op, gpu.ReduceOp) and not op.uniform]
        self._proven = [op for op in unmarked if self.reach(op).converges]

    def finish(self) -> None:
        for kernel, shape in self._inferred.items():
            dims = [dim for dim in shape.dims if dim]
            if isinstance(kernel, gpu.FuncOp):
                kernel.properties["known_block_size"] = DenseArrayBase.from_list(i32, dims)
            else:
                kernel.attributes["gpu.known_block_size"] = DenseArrayBase.from_list(i32, dims)
        for function, threads in self._threads.items():
            if function.parent is not None:
                threads.emit.finish()
        if self._proven:
            self.analyse()
        for op in self._proven:
            if not self.reach(op).converges:
                op.uniform = UnitAttr()

    def _shape(self, function: Operation, target: Target) -> BlockShape:
        shape = self.graph.shape(function)
        if shape.least_size > MAX_BLOCK_SIZE or any(d is not None and d < 1 for d in shape.dims):
            dims = " x ".join("?" if dim is None else str(dim) for dim in shape.dims)
            raise Refusal(f"has a block of {dims} threads; use 1 to {MAX_BLOCK_SIZE}", function)
        if not self._options.assume_full_subgroups:
            return shape
        if (shape.size or 0) % target.lanes:
            raise Refusal(
                f"has {shape.size} threads, which do not fill subgroups of {target.lanes}; "
                "drop assume-full-subgroups",
                function,
            )
        return replace(shape, assumed_multiple=target.lanes)
