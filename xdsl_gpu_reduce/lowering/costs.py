"""Estimates of what LLVM 22 and ptxas 13 make of an op, in instructions. They only pick plans."""

from dataclasses import dataclass

from xdsl.dialects.builtin import bf16, f32, i32
from xdsl.ir import Attribute

from xdsl_gpu_reduce.ir.types import (
    element_bits,
    element_type,
    is_integer,
    length,
    word_count,
)
from xdsl_gpu_reduce.lowering.combiner import BITWISE, EXTREMES, FLOAT_EXTREMES, Kind
from xdsl_gpu_reduce.lowering.encoding import Encoding
from xdsl_gpu_reduce.targets.chips import Chip, Feature, Vendor


@dataclass(frozen=True)
class Work:
    """`count` values of one type, each to be reduced in the same way."""

    kind: Kind | None
    """None for a body."""
    type: Attribute
    count: int
    delegated: bool = False
    """Lanes are to be combined by `gpu.subgroup_reduce`, for a later pass to lower."""

    @property
    def words(self) -> int:
        return word_count(self.type)


def takes_dpp(chip: Chip, work: Work) -> bool:
    """Whether AMD's instruction for `work` can read its operand from another lane."""
    name = work.kind.name if work.kind else ""
    if work.type == f32:
        return name in ("addf", "mulf") or (name.endswith("imumf") and chip.has(Feature.VOP3_DPP))
    return name in BITWISE or (work.type == i32 and name in ("addi", *EXTREMES))


def combine_cost(chip: Chip, work: Work) -> float:
    if work.kind is None:
        return 3 * work.words
    name, element, words = work.kind.name, element_type(work.type), work.words
    is_amd = chip.vendor is Vendor.AMD
    if is_integer(element):
        if element.bitwidth < 32:
            return 1.5 * length(work.type) if element.bitwidth != 16 else 1.5
        per_word = 2 if name in EXTREMES else words if name == "muli" else 1
        return 1 if words == 1 else per_word * words
    emulated = 5 * length(work.type) if is_amd and element == bf16 else 1
    if name not in FLOAT_EXTREMES:
        return emulated
    if name.endswith("numf"):  # AMD quiets each operand first.
        return emulated + 1 if is_amd else 1 if words == 1 else 5
    if chip.has(Feature.MAXIMUM) and words == 1:
        return emulated
    if takes_dpp(chip, work):  # A maximum, a test for NaN and a select.
        return 3
    return emulated + 3 * length(work.type) * words


def fold_cost(chip: Chip, work: Work) -> float:
    """Of one more value in a lane's own chain, where an instruction may take three operands."""
    name = work.kind.name if work.kind else ""
    takes_three = name in ("addi", *BITWISE, *EXTREMES) and work.type == i32
    return 0.55 if takes_three else combine_cost(chip, work)


def encoding_cost(chip: Chip, encoding: Encoding) -> float:
    """Of one value's way in and out."""
    elements = length(encoding.source)
    unpacked = elements > 1 and encoding.per_piece == 1 and element_bits(encoding.source) < 32
    key = (8 if chip.vendor is Vendor.AMD else 6) * word_count(encoding.type) * encoding.keyed
    return elements * (key + 2 * unpacked)
