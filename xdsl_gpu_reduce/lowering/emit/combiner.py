"""What a reduction does with two values, whether it names a kind or has a body."""

from dataclasses import dataclass, field
from typing import Self

from xdsl.dialects import arith
from xdsl.ir import Region, SSAValue

from xdsl_gpu_reduce.dialects import gpu
from xdsl_gpu_reduce.ir.ops import is_speculatable
from xdsl_gpu_reduce.ir.types import element_type, is_integer, word_count
from xdsl_gpu_reduce.lowering.emit import packing
from xdsl_gpu_reduce.lowering.emit.backend import Arithmetic
from xdsl_gpu_reduce.lowering.emit.emitter import Emitter
from xdsl_gpu_reduce.lowering.plan.kinds import KIND_NAMES, UNTYPED, ArithKind


@dataclass(frozen=True)
class Combiner:
    """A kind or a body. A body is only associative: `left` must come from the lower threads."""

    kind: ArithKind | None
    body: Region | None = None
    arithmetic: Arithmetic = field(default_factory=Arithmetic, compare=False)

    @classmethod
    def of(cls, op: gpu.ReduceOp) -> Self:
        if op.kind is None:
            kind = _as_kind(op.regions[0])
            return cls(kind, None if kind else op.regions[0])
        suffix = "i" if is_integer(element_type(op.results[0].type)) else "f"
        return cls(ArithKind(op.kind + suffix * (op.kind in UNTYPED)))

    @property
    def is_speculatable(self) -> bool:
        """Whether it may run on undefined values, when the result is thrown away."""
        ops = self.body.walk() if self.body else ()
        return all(is_speculatable(op) or op.name == "gpu.yield" for op in ops)

    def __call__(self, emit: Emitter, left: SSAValue, right: SSAValue) -> SSAValue:
        if self.kind:
            return self.arithmetic.combine(emit, self.kind, left, right)
        assert self.body is not None
        rounded = self.arithmetic.rounded
        left, right = rounded(emit, left), rounded(emit, right)
        result = rounded(emit, emit.inline(self.body, (left, right), [left.type])[0])
        choice = result.owner
        is_new = result not in (left, right) and result.first_use is None
        if not (is_new and isinstance(choice, arith.SelectOp) and word_count(result.type) > 1):
            return result
        # An argmax ends so. LLVM would repeat a wide select for each term of its condition.
        sides = (packing.to_words(emit, side) for side in (choice.lhs, choice.rhs))
        words = [emit.select(choice.cond, *pair) for pair in zip(*sides, strict=True)]
        emit.rewriter.erase(choice)
        return packing.from_words(emit, words, result.type)

    def where(self, emit: Emitter, present: SSAValue, mine: SSAValue, other: SSAValue) -> SSAValue:
        """`mine` and `other` combined, or just `mine` where `other` is not `present`."""
        if not self.is_speculatable:
            other = emit.select(present, other, mine)
        return emit.select(present, self(emit, mine, other), mine)


def _as_kind(body: Region) -> ArithKind | None:
    """The kind that a body of one op spells out."""
    match list(body.walk()):
        case [op, end] if tuple(end.operands) == tuple(op.results):
            dialect, _, name = op.name.partition(".")
            is_kind = dialect == "arith" and name in KIND_NAMES
            return ArithKind(name) if is_kind and set(op.operands) == set(body.block.args) else None
        case _:
            return None
