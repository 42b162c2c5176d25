"""The opcodes that only map values to a value, by stem, for scalar, vector and packed forms alike.

Each formula takes `n`, the width of its sources in bits, and then the sources.
"""

from collections.abc import Callable

import numpy as np

from benchmarks.model.gcn.patterns import LANE
from benchmarks.model.words import (
    Words,
    as_words,
    bytes_of,
    each_lane,
    fused,
    population,
    reverse_bits,
    shift_right,
    signed,
)

_LANES_BELOW = (1 << LANE) - 1


def _lowest_bit(n: int, a: Words) -> Words:
    return each_lane(int.bit_length, a & -a) - 1


def _leading_zeros(n: int, a: Words) -> Words:
    return each_lane(lambda word: n - (word % (1 << n)).bit_length() if word else -1, a)


def _permute_bytes(n: int, a: Words, b: Words, selectors: Words) -> Words:
    """Selectors 0 to 7 pick a byte, 8 to 11 the sign of a half, 12 gives 0 and the rest 255."""
    both, selector = a << 32 | b, bytes_of(selectors)
    byte = (both >> 8 * (selector & 7)) & 255
    sign = (both >> (16 * (selector & 3) + 15)) & 1
    chosen = np.select([selector < 8, selector < 12, selector == 12], [byte, sign * 255, 0], 255)
    return sum(row << 8 * k for k, row in enumerate(chosen))


FORMULAS: dict[str, Callable[..., np.ndarray]] = {
    "mov": lambda n, a: a,
    "movk": lambda n, a: signed(a, 16),
    "accvgpr_write": lambda n, a: a,
    "accvgpr_read": lambda n, a: a,
    "add": lambda n, a, b: a + b,
    "sub": lambda n, a, b: a - b,
    "subrev": lambda n, a, b: b - a,
    "mul": lambda n, a, b: a * b,
    "mul_lo": lambda n, a, b: a * b,
    "add3": lambda n, a, b, c: a + b + c,
    "mad": lambda n, a, b, c: a * b + c,
    "mad_legacy": lambda n, a, b, c: a * b + c,
    "xad": lambda n, a, b, c: (a ^ b) + c,
    "min": lambda n, a, b: np.fmin(a, b),
    "max": lambda n, a, b: np.fmax(a, b),
    "min3": lambda n, *values: np.fmin.reduce(values),
    "max3": lambda n, *values: np.fmax.reduce(values),
    "med3": lambda n, a, b, c: np.fmax(np.fmin(a, b), np.fmin(np.fmax(a, b), c)),
    "abs": lambda n, a: abs(a),
    "not": lambda n, a: ~a,
    "and": lambda n, a, b: a & b,
    "or": lambda n, a, b: a | b,
    "xor": lambda n, a, b: a ^ b,
    "andn2": lambda n, a, b: a & ~b,
    "orn2": lambda n, a, b: a | ~b,
    "nand": lambda n, a, b: ~(a & b),
    "nor": lambda n, a, b: ~(a | b),
    "xnor": lambda n, a, b: ~(a ^ b),
    "or3": lambda n, a, b, c: a | b | c,
    "and_or": lambda n, a, b, c: (a & b) | c,
    "bfi": lambda n, a, b, c: (a & b) | (~a & c),
    "bfm": lambda n, a, b: ((1 << a % n) - 1) << b % n,
    "lshl": lambda n, a, b: a << b % n,
    "lshr": lambda n, a, b: shift_right(a, b % n),
    "ashr": lambda n, a, b: a >> b % n,
    "lshlrev": lambda n, a, b: b << a % n,
    "lshrrev": lambda n, a, b: shift_right(b, a % n),
    "ashrrev": lambda n, a, b: b >> a % n,
    "lshl_add": lambda n, a, b, c: (a << b % n) + c,
    "lshl_or": lambda n, a, b, c: a << b % n | c,
    "add_lshl": lambda n, a, b, c: (a + b) << c % n,
    **{f"lshl{k}_add": lambda n, a, b, k=k: (a << k) + b for k in (1, 2, 3, 4)},
    "alignbit": lambda n, a, b, c: (a << 32 | b) >> c % 32,
    "perm": _permute_bytes,
    "pack_ll": lambda n, a, b: b << 16 | a,
    "pack": lambda n, a, b: as_words(b, np.float16) << 16 | as_words(a, np.float16),
    "sext": lambda n, a: a,
    "brev": lambda n, a: reverse_bits(a),
    "bfrev": lambda n, a: reverse_bits(a),
    "bcnt": lambda n, a, b: population(a) + b,
    "bcnt1": lambda n, a: population(a),
    "bcnt0": lambda n, a: n - population(a),
    "mbcnt_lo": lambda n, a, b: population(a & _LANES_BELOW) + b,
    "mbcnt_hi": lambda n, a, b: population(a & (_LANES_BELOW >> 32)) + b,
    "ff1": _lowest_bit,
    "ffbl": _lowest_bit,
    "flbit": _leading_zeros,
    "ffbh": _leading_zeros,
    "fma": lambda n, a, b, c: fused(a, b, c),
    "fmaak": lambda n, a, b, c: fused(a, b, c),
    "fmamk": lambda n, a, b, c: fused(a, b, c),
    **{f"cvt_ubyte{k}": lambda n, a, k=k: bytes_of(as_words(a))[k] for k in range(4)},
    "rcp": lambda n, a: 1 / a,
    "rcp_iflag": lambda n, a: 1 / a,
    "rsq": lambda n, a: 1 / np.sqrt(a),
    "sqrt": lambda n, a: np.sqrt(a),
    "exp": lambda n, a: np.exp2(a),
    "log": lambda n, a: np.log2(a),
    "rndne": lambda n, a: np.rint(a),
    "trunc": lambda n, a: np.trunc(a),
    "floor": lambda n, a: np.floor(a),
    # A division is never scaled here, and its last step simply divides.
    "div_fmas": lambda n, a, b, c: fused(a, b, c),
    "div_fixup": lambda n, a, b, c: c / b,
}
