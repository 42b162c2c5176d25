"""The forms in which a value can travel: as pieces that each fill a register or a few."""

from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.dialects.builtin import AnyFloat, IntegerType, i32
from xdsl.ir import Attribute, SSAValue

from xdsl_gpu_reduce.ir.types import (
    element_bits,
    element_type,
    integer,
    is_integer,
    is_vector,
    length,
    shaped_like,
    vector_of,
)
from xdsl_gpu_reduce.lowering import packing
from xdsl_gpu_reduce.lowering.combiner import BITWISE, FLOAT_EXTREMES, SIGNED, Kind
from xdsl_gpu_reduce.lowering.emitter import Emitter, Values
from xdsl_gpu_reduce.lowering.integers import Int

_FRACTION_BITS = {"f16": 10, "bf16": 7, "f32": 23, "f64": 52}


def is_supported(type: Attribute) -> bool:
    element = element_type(type)
    if isinstance(element, IntegerType):
        return element.bitwidth > 0 and element == integer(element.bitwidth)  # Signless.
    return element.name in _FRACTION_BITS


@dataclass(frozen=True)
class Encoding:
    """A value's elements become `element`, and are then cut into pieces of `per_piece`."""

    source_kind: Kind | None
    """None for a body, whose value travels as it is."""
    source: Attribute
    element: Attribute
    per_piece: int = 1
    raw: bool = False
    """Each piece is taken as one i32, which suits the bitwise kinds."""

    @property
    def keyed(self) -> bool:
        """Whether floats travel as integers that sort as they do."""
        return isinstance(element_type(self.source), AnyFloat) and is_integer(self.element)

    @property
    def kind(self) -> Kind | None:
        if self.source_kind and self.keyed:
            return Kind(self.source_kind.name[:3] + "si")
        return self.source_kind

    @property
    def count(self) -> int:
        return -(-length(self.source) // self.per_piece)

    @property
    def type(self) -> Attribute:
        return i32 if self.raw else self._slice

    @property
    def _slice(self) -> Attribute:
        return vector_of(self.element, self.per_piece) if self.per_piece > 1 else self.element

    @property
    def _narrow(self) -> Attribute:
        """An element before it is widened to `element`."""
        return integer(element_bits(self.source)) if self.keyed else element_type(self.source)

    @property
    def _padded(self) -> Attribute:
        return vector_of(self._narrow, self.count * self.per_piece)

    # Widths change piece by piece: AMD's back end aborts on some whole vectors, such as 3 x i24.

    def encode(self, emit: Emitter, value: SSAValue) -> list[SSAValue]:
        if self.keyed:
            bits = Int(emit, value).cast("bitcast", shaped_like(self.source, self._narrow))
            value = (_flip_negatives(bits) + self._nan_shift()).value
        pieces = [value]
        if is_vector(self.source):
            if value.type != self._padded:
                value = packing.put(emit, value, emit.constant(0, self._padded), 0)
            starts = range(0, length(self._padded), self.per_piece)
            pieces = [packing.take(emit, value, start, self.per_piece) for start in starts]
        is_signed = self.kind is not None and self.kind.name in SIGNED
        extend = "arith.extsi" if is_signed else "arith.extui"
        pieces = [emit.cast(extend, piece, self._slice) for piece in pieces]
        return [packing.to_words(emit, piece)[0] for piece in pieces] if self.raw else pieces

    def decode(self, emit: Emitter, pieces: Values) -> SSAValue:
        if self.raw:
            pieces = [packing.from_words(emit, [piece], self._slice) for piece in pieces]
        narrow = shaped_like(self._slice, self._narrow)
        pieces = [emit.cast("arith.trunci", piece, narrow) for piece in pieces]
        if not is_vector(self.source):
            value = pieces[0]
        elif self.per_piece == 1:
            value = packing.from_elements(emit, pieces)
        else:
            value = emit.constant(0, self._padded)
            for index, piece in enumerate(pieces):
                value = packing.put(emit, piece, value, index * self.per_piece)
            value = packing.take(emit, value, 0, length(self.source))
        if not self.keyed:
            return value
        key = Int(emit, value) - self._nan_shift()
        return _flip_negatives(key).cast("bitcast", self.source).value

    def _nan_shift(self) -> int:
        """Sorted as integers, NaNs lie beyond both infinities. This wraps all to one end."""
        assert self.source_kind is not None
        nans = (1 << _FRACTION_BITS[element_type(self.source).name]) - 1
        return nans if self.source_kind.name in ("maxnumf", "minimumf") else -nans


def plain(kind: Kind | None, type: Attribute) -> Encoding:
    """Elements keep their type where it divides a word, and share words."""
    element, bits = element_type(type), element_bits(type)
    if length(type) == 1 or bits >= 32:
        return Encoding(kind, type, element)
    container = next(size for size in (8, 16, 32) if size >= bits)
    return Encoding(
        kind, type, element if container == bits else integer(container), 32 // container
    )


def encodings(kind: Kind | None, type: Attribute) -> Iterator[Encoding]:
    """`plain`, and the forms that can use an instruction or a shortcut that it cannot."""
    yield (packed := plain(kind, type))
    if kind is None:
        return
    bits = element_bits(type)
    if kind.name in BITWISE and packed.per_piece > 1:
        yield Encoding(kind, type, packed.element, packed.per_piece, raw=True)
    if kind.name in FLOAT_EXTREMES or (is_integer(packed.element) and bits % 32 and bits < 64):
        yield Encoding(kind, type, integer(32 if bits <= 32 else 64))
    elif packed.per_piece > 1:
        yield Encoding(kind, type, packed.element)


def _flip_negatives(bits: Int) -> Int:
    """Sign and magnitude to two's complement order, and back: -0.0 sorts just below 0.0."""
    top = element_bits(bits.value.type) - 1
    return bits ^ (bits.apply("shrsi", top) & (1 << top) - 1)
