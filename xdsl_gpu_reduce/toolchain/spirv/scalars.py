"""MLIR's scalar types, held in the four that need the least of a device: u32, u64, f32 and f64.

An integer is zero-extended, i1 included. An f16 or bf16 is the f32 of its value.
"""

import struct
from dataclasses import dataclass, replace
from functools import cache

from xdsl.dialects.builtin import IndexType
from xdsl.ir import Attribute

from xdsl_gpu_reduce.ir.types import element_type, is_integer
from xdsl_gpu_reduce.toolchain.spirv.assembler import Assembler, Id, Untranslatable


@dataclass(frozen=True)
class ScalarForm:
    width: int
    size: int
    """Bytes in memory."""
    fraction: int = 0
    """A float's stored bits of precision."""

    @property
    def held(self) -> int:
        return 32 if self.width <= 32 else 64

    @property
    def type(self) -> str:
        return f"{'f' if self.fraction else 'u'}{self.held}"

    @property
    def sign(self) -> int:
        return 1 << self.width - 1

    def wrapped(self, bits: Id) -> Id:
        return bits.resized(self.held) & (1 << self.width) - 1

    def signed(self, value: Id) -> Id:
        """wgpu takes the sign from an operand's type, whatever the instruction says."""
        if self.width < self.held:
            value = (value ^ self.sign) - self.sign
        return value.viewed("s")

    def from_signed(self, value: Id) -> Id:
        return self.wrapped(value.resized(self.held).viewed("u"))

    def to_bits(self, value: Id) -> Id:
        if self is F16:
            pair = value.asm.value("CompositeConstruct", "v2f32", value, value.like(0))
            return pair.glsl("PackHalf2x16", type="u32")
        return value.viewed("u") >> 16 * (self is BF16)

    def from_bits(self, bits: Id) -> Id:
        if self is F16:
            pair = bits.glsl("UnpackHalf2x16", type="v2f32")
            return bits.asm.value("CompositeExtract", "f32", pair, 0)
        return (bits << 16 * (self is BF16)).viewed(self.type[0])

    def rounded(self, value: Id) -> Id:
        """To nearest, ties to even. Vulkan's own conversions may round either way."""
        if self not in (F16, BF16):
            return value
        bits, cut = value.viewed("u"), 23 - self.fraction
        size = bits & 0x7FFFFFFF
        result = size + (size >> cut & 1) + ((1 << cut - 1) - 1) & -1 << cut
        if self is F16:
            steps = size.viewed("f").apply("FMul", number(value, 2.0**24)).glsl("RoundEven")
            subnormal = steps.apply("FMul", number(value, 2.0**-24)).viewed("u")
            result = size.test("ULessThan", 0x38800000).choose(subnormal, result)
            result = result.test("ULessThan", 0x47800000).choose(result, 0x7F800000)
        return (~is_nan(value)).choose(result | bits & 1 << 31, 0x7FC00000).viewed("f")

    def constant(self, asm: Assembler, value: float) -> Id:
        if self.fraction:
            return asm.constant(float_bits(value, self.held), self.type)
        if self is INDEX and not -1 << 31 <= value < 1 << 32:
            raise Untranslatable(f"has the index {value}, and an index has 32 bits in SPIR-V")
        return asm.constant(int(value) & (1 << self.width) - 1, self.type)


INDEX, F16, BF16 = ScalarForm(32, 8), ScalarForm(16, 2, 10), ScalarForm(16, 2, 7)
_FLOATS = {"f16": F16, "bf16": BF16, "f32": ScalarForm(32, 4, 23), "f64": ScalarForm(64, 8, 52)}


@cache
def scalar_of(type: Attribute) -> ScalarForm:
    """Of a scalar, or of a vector's elements."""
    element = element_type(type)
    if isinstance(element, IndexType):
        return INDEX
    if is_integer(element) and 0 < element.bitwidth <= 64:
        return ScalarForm(
            element.bitwidth, next(n for n in (1, 2, 4, 8) if 8 * n >= element.bitwidth)
        )
    if element.name not in _FLOATS:
        raise Untranslatable(f"has the type {type}, which Vulkan lacks")
    return _FLOATS[element.name]


def float_bits(value: float, width: int) -> int:
    return int.from_bytes(struct.pack("<f" if width == 32 else "<d", value), "little")


def number(like: Id, value: float) -> Id:
    return like.like(float_bits(value, like.bits))


def is_nan(value: Id) -> Id:
    """By the bits, since a driver may assume that there is no NaN."""
    size = value.viewed("u") & (1 << value.bits - 1) - 1
    return size.test("UGreaterThan", float_bits(float("inf"), value.bits))


def as_integer(condition: Id) -> Id:
    return replace(condition.choose(condition.asm.constant(1), 0), truth=condition)


def as_bool(value: Id) -> Id:
    return value.truth or value.test("INotEqual", 0)
