"""Arithmetic on registers. A register is an int64 array with an unsigned word for each lane."""

import operator
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

Words = np.ndarray
Lanes = np.ndarray
"""A bool for each lane."""

WORD = 0xFFFFFFFF
UNDEFINED = 0x5A5A5A5A
"""What an unwritten register or byte of shared memory holds, so that its use shows in a result."""

COMPARISONS = {
    "LT": operator.lt,
    "LE": operator.le,
    "GT": operator.gt,
    "GE": operator.ge,
    "EQ": operator.eq,
    "NE": lambda a, b: (a < b) | (a > b),  # False for NaN, like the others.
}
COMBINERS = {
    "ADD": np.add,
    "SUM": np.add,
    "MAX": np.maximum,
    "MIN": np.minimum,
    "AND": np.bitwise_and,
    "OR": np.bitwise_or,
    "XOR": np.bitwise_xor,
}


def signed(words: Words, bits: int | Words = 32) -> Words:
    return words << (64 - bits) >> (64 - bits)


def as_float(words: Words, dtype: DTypeLike = np.float32) -> np.ndarray:
    """Reads the low bits as a float."""
    return words.astype(f"u{np.dtype(dtype).itemsize}").view(dtype)


def as_words(floats: ArrayLike, dtype: DTypeLike = np.float32) -> Words:
    """Rounds to `dtype`, and gives the bits."""
    return np.asarray(floats).astype(dtype).view(f"u{np.dtype(dtype).itemsize}").astype(np.int64)


def fused(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    """a * b + c in f64, where the product of any narrower floats is exact."""
    return a.astype(np.float64) * b.astype(np.float64) + c.astype(np.float64)


def shift_right(words: Words, amount: ArrayLike) -> Words:
    """A logical shift of 64 bits."""
    return (words.astype(np.uint64) >> np.asarray(amount).astype(np.uint64)).astype(np.int64)


def bytes_of(words: Words) -> Words:
    """Four rows, the lowest byte first."""
    return np.array([words >> shift & 255 for shift in (0, 8, 16, 24)])


def population(words: Words) -> Words:
    return np.bitwise_count(words.astype(np.uint64)).astype(np.int64)


def reverse_bits(words: Words) -> Words:
    return each_lane(lambda word: int(f"{word:032b}"[::-1], 2), words)


def each_lane(function: Callable[[int], int], words: Words) -> Words:
    return np.array([function(word) for word in words.tolist()], np.int64)
