"""What a reduction does with two values, whether it names a kind or has a body."""

import math
from dataclasses import dataclass

from xdsl.dialects import arith
from xdsl.dialects.builtin import IntegerType
from xdsl.ir import Attribute, Region, SSAValue

from xdsl_gpu_reduce.dialects import gpu
from xdsl_gpu_reduce.ir.ops import is_speculatable
from xdsl_gpu_reduce.ir.types import element_bits, element_type, word_count
from xdsl_gpu_reduce.lowering import packing
from xdsl_gpu_reduce.lowering.emitter import Emitter

BITWISE = ("andi", "ori", "xori")
SIGNED = ("minsi", "maxsi")
EXTREMES = (*SIGNED, "minui", "maxui")
FLOAT_EXTREMES = ("minnumf", "maxnumf", "minimumf", "maximumf")

_UNTYPED = ("add", "mul", "and", "or", "xor")
_IDENTITIES: dict[str, float] = {
    "addi": 0, "muli": 1, "andi": -1, "ori": 0, "xori": 0, "minui": -1, "maxui": 0,
    "addf": -0.0, "mulf": 1.0,  # 0.0 would turn a sum of -0.0 into 0.0.
    "minnumf": math.nan, "maxnumf": math.nan,  # An infinity would hide that all are NaN.
    "minimumf": math.inf, "maximumf": -math.inf,
}  # fmt: skip


@dataclass(frozen=True)
class Kind:
    """An `arith` op. All of them are commutative and have an identity."""

    name: str

    @property
    def idempotent(self) -> bool:
        return self.name in ("andi", "ori", *EXTREMES, *FLOAT_EXTREMES)

    @property
    def spelling(self) -> gpu.ReductionKind:
        return gpu.ReductionKind(self.name[:-1] if self.name[:-1] in _UNTYPED else self.name)

    def identity(self, type: Attribute) -> float:
        if self.name in SIGNED:
            return (1 << element_bits(type) - 1) - (self.name == "minsi")
        return _IDENTITIES[self.name]

    def __call__(self, emit: Emitter, left: SSAValue, right: SSAValue) -> SSAValue:
        return emit.pure(f"arith.{self.name}", (left, right), left.type)


@dataclass(frozen=True)
class Body:
    """A region. It is only associative: `left` must come from the lower threads."""

    region: Region

    def __call__(self, emit: Emitter, left: SSAValue, right: SSAValue) -> SSAValue:
        result = emit.inline(self.region, (left, right), [left.type])[0]
        choice = result.owner
        is_new = result not in (left, right) and result.first_use is None
        if not (is_new and isinstance(choice, arith.SelectOp) and word_count(result.type) > 1):
            return result
        # An argmax ends so. LLVM would repeat a wide select for each term of its condition.
        sides = (packing.to_words(emit, side) for side in (choice.lhs, choice.rhs))
        words = [emit.select(choice.cond, *pair) for pair in zip(*sides, strict=True)]
        emit.rewriter.erase(choice)
        return packing.from_words(emit, words, result.type)


Combiner = Kind | Body


def combiner_of(op: gpu.ReduceOp) -> Combiner:
    return kind_of(op) or Body(op.regions[0])


def kind_of(op: gpu.ReduceOp) -> Kind | None:
    if op.kind is None:
        return _as_kind(op.regions[0])
    if op.kind in _UNTYPED:
        is_integer = isinstance(element_type(op.results[0].type), IntegerType)
        return Kind(op.kind + ("i" if is_integer else "f"))
    return Kind(str(op.kind))


def takes_garbage(combiner: Combiner) -> bool:
    """Whether it may run on undefined values, when the result is thrown away."""
    return isinstance(combiner, Kind) or all(
        is_speculatable(op) or op.name == "gpu.yield" for op in combiner.region.walk()
    )


def combine_if(
    emit: Emitter, combine: Combiner, present: SSAValue, mine: SSAValue, other: SSAValue
) -> SSAValue:
    """`mine` and `other` combined, or just `mine` where `other` is not `present`."""
    if not takes_garbage(combine):
        other = emit.select(present, other, mine)
    return emit.select(present, combine(emit, mine, other), mine)


def _as_kind(body: Region) -> Kind | None:
    """The kind that a body of one op spells out."""
    match list(body.walk()):
        case [op, end] if tuple(end.operands) == tuple(op.results):
            dialect, _, name = op.name.partition(".")
            is_kind = dialect == "arith" and name in (*_IDENTITIES, *SIGNED)
            return Kind(name) if is_kind and set(op.operands) == set(body.block.args) else None
        case _:
            return None
