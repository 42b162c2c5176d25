"""What the planner asks of a back end: its instructions, and what they cost.

Costs are estimates of what LLVM 22 and ptxas 13 make of an op, in instructions.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from xdsl.dialects.builtin import bf16, i32
from xdsl.ir import Attribute

from xdsl_gpu_reduce.analysis.shape import BlockShape
from xdsl_gpu_reduce.ir.types import element_bits, element_type, is_integer, length, word_count
from xdsl_gpu_reduce.lowering.plan.encoding import Encoding
from xdsl_gpu_reduce.lowering.plan.kinds import BITWISE, EXTREMES, FLOAT_EXTREMES, ArithKind
from xdsl_gpu_reduce.lowering.plan.routes import Move, Route, Shortcut
from xdsl_gpu_reduce.targets import Target
from xdsl_gpu_reduce.targets.chips import Feature


@dataclass(frozen=True)
class Work:
    """`count` values of one type, each to be reduced in the same way."""

    kind: ArithKind | None
    """None for a body."""
    type: Attribute
    count: int

    @property
    def words(self) -> int:
        return word_count(self.type)


@dataclass(frozen=True)
class Costs:
    branch: float = 3
    load: float = 1.1
    integer_key: float = 6
    """For each word of a float, to an integer that sorts alike and back."""
    bf16_arithmetic: float | None = None
    """For each element, where it is done in f32."""
    quiet_nan: float | None = None
    """Before each `minnumf` and `maxnumf`, where the instruction needs that."""


@dataclass(frozen=True)
class Hardware(ABC):
    target: Target
    features: Feature
    """Those of the chip's instructions that may be used."""

    costs: ClassVar[Costs] = Costs()
    is_portable = False
    """The output should be plain butterflies on the values' own types."""
    defers = False
    """Its shortcut is an op for a later pass, which sees to encodings and partial subgroups."""

    @abstractmethod
    def moves(self, route: Route, bits: int) -> Iterator[Move]:
        """What might serve `route` in a group of lanes that differ in `bits`, best first."""

    def shortcut(self, work: Work, bits: int, lanes: int) -> Shortcut | None:
        """For groups that differ in `bits`, in a subgroup of `lanes`."""
        return None

    def fuses_move(self, work: Work) -> bool:
        """Whether the instruction for `work` can read its operand from another lane."""
        return False

    @property
    def largest_group(self) -> int:
        return self.target.lanes

    def smallest_group(self, shape: BlockShape) -> int:
        """Of lanes that may store a partial result."""
        return self.largest_group


def combine_cost(hardware: Hardware, work: Work) -> float:
    if work.kind is None:
        return 3 * work.words
    name, element, words = work.kind.name, element_type(work.type), work.words
    if is_integer(element):
        if element.bitwidth < 32:
            return 1.5 * length(work.type) if element.bitwidth != 16 else 1.5
        per_word = 2 if name in EXTREMES else words if name == "muli" else 1
        return 1 if words == 1 else per_word * words
    costs = hardware.costs
    emulated = (element == bf16 and (costs.bf16_arithmetic or 0) * length(work.type)) or 1
    if name not in FLOAT_EXTREMES:
        return emulated
    if name.endswith("numf"):
        return emulated + costs.quiet_nan if costs.quiet_nan else 1 if words == 1 else 5
    if Feature.MAXIMUM in hardware.features and words == 1:
        return emulated
    if hardware.fuses_move(work):  # A maximum, a test for NaN and a select.
        return 3
    return emulated + 3 * length(work.type) * words


def fold_cost(hardware: Hardware, work: Work) -> float:
    """Of one more value in a lane's own chain, where an instruction may take three operands."""
    name = work.kind.name if work.kind else ""
    takes_three = name in ("addi", *BITWISE, *EXTREMES) and work.type == i32
    return 0.55 if takes_three else combine_cost(hardware, work)


def encoding_cost(hardware: Hardware, encoding: Encoding) -> float:
    """Of one value's way in and out."""
    elements = length(encoding.source)
    unpacked = elements > 1 and encoding.per_piece == 1 and element_bits(encoding.source) < 32
    key = hardware.costs.integer_key * word_count(encoding.type) * encoding.keyed
    return elements * (key + 2 * unpacked)
