"""NVIDIA's `redux.sync`, which combines the lanes of a member mask by itself (PTX ISA 9.1)."""

from functools import partial

from xdsl.dialects.builtin import f32, i32, i64
from xdsl.ir import Attribute, SSAValue

from xdsl_gpu_reduce.dialects import nvvm
from xdsl_gpu_reduce.ir.types import element_bits, is_vector, word_count
from xdsl_gpu_reduce.lowering.emit import packing
from xdsl_gpu_reduce.lowering.emit.backend import Reduce
from xdsl_gpu_reduce.lowering.emit.integers import Int
from xdsl_gpu_reduce.lowering.emit.threads import Threads
from xdsl_gpu_reduce.lowering.plan.kinds import BITWISE, EXTREMES, FLOAT_EXTREMES, ArithKind
from xdsl_gpu_reduce.targets.chips import Feature

_SPELLING = {
    "addi": "add", "andi": "and", "ori": "or", "xori": "xor",
    "minsi": "min", "maxsi": "max", "minui": "umin", "maxui": "umax",
    "minnumf": "fmin", "maxnumf": "fmax", "minimumf": "fmin", "maximumf": "fmax",
}  # fmt: skip
_PRICE = 2.4  # The instruction, a move out of its uniform register, and the latency.


def redux(features: Feature, kind: ArithKind, type: Attribute) -> Reduce | None:
    name = kind.name
    if type == f32 and name in FLOAT_EXTREMES and Feature.REDUX_F32 in features:
        return Reduce(_PRICE, partial(_word, name))
    if Feature.REDUX not in features or name not in _SPELLING:
        return None
    if type == i32:
        return Reduce(_PRICE, partial(_word, name))
    if name in BITWISE:
        return Reduce(_PRICE * word_count(type), partial(_each_word, name))
    if is_vector(type) and name == "addi":
        return Reduce(2 * _PRICE + 3, _sum_of_fields)
    if type == i64 and name in EXTREMES:
        return Reduce(2 * _PRICE + 2, partial(_extreme_of_two_words, name))
    if type == i64:
        return Reduce(3 * _PRICE + 7, _sum_of_limbs)
    return None


def _word(name: str, threads: Threads, word: SSAValue) -> SSAValue:
    nan_wins = name in ("minimumf", "maximumf")
    op = nvvm.ReduxOp(
        nvvm.ReduxKind(_SPELLING[name]), word, threads.active_mask.value, nan=nan_wins
    )
    return threads.emit.insert(op)[0]


def _each_word(name: str, threads: Threads, value: SSAValue) -> SSAValue:
    return packing.map_words(threads.emit, value, partial(_word, name, threads))


def _extreme_of_two_words(name: str, threads: Threads, value: SSAValue) -> SSAValue:
    """The high words decide; the lanes that tie there compare their low words, unsigned."""
    emit, unsigned = threads.emit, ArithKind(name[:3] + "ui")
    low, high = packing.to_words(emit, value)
    best = _word(name, threads, high)
    ties = Int(emit, high).compare("eq", Int(emit, best))
    entry = emit.select(ties, low, emit.constant(unsigned.identity(i32)))
    return packing.from_words(emit, [_word(unsigned.name, threads, entry), best], i64)


def _sum_of_limbs(threads: Threads, value: SSAValue) -> SSAValue:
    """The low word is summed as two halves, which leaves room for the carries."""
    emit = threads.emit
    low, high = (Int(emit, word) for word in packing.to_words(emit, value))
    low_sum, upper_half, high_sum = (
        Int(emit, _word("addi", threads, limb.value)) for limb in (low, low >> 16, high)
    )
    # The sum of the lower halves is what the upper ones leave of the wrapped sum.
    lower_half = low_sum - (upper_half << 16)
    carry = upper_half + (lower_half >> 16) >> 16
    return packing.from_words(emit, [low_sum.value, (high_sum + carry).value], i64)


def _sum_of_fields(threads: Threads, value: SSAValue) -> SSAValue:
    """A word of narrow integers is summed as its even and its odd ones, with room for carries."""
    emit, bits = threads.emit, element_bits(value.type)
    word, mask = Int(emit, packing.to_words(emit, value)[0]), 0x00FF00FF if bits == 8 else 0xFFFF
    # Carries go up, so what lies above the only field does no harm.
    sides = (word & mask, word >> bits & mask) if bits == 8 else (word, word >> bits)
    even, odd = (Int(emit, _word("addi", threads, side.value)) & mask for side in sides)
    return packing.from_words(emit, [(even | odd << bits).value], value.type)
