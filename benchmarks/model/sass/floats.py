"""Arithmetic on floats, and conversions."""

import operator

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from benchmarks.model.sass.integers import put_conditions
from benchmarks.model.sass.listing import Instruction
from benchmarks.model.sass.timing import SPECIAL_FUNCTION
from benchmarks.model.sass.warp import Warp, handles, uniform
from benchmarks.model.words import COMBINERS, COMPARISONS, Lanes, as_float, as_words, fused, signed

_CANONICAL_NAN = 0x7FFFFFFF
_TYPES = {"F16": np.float16, "BF16": ml_dtypes.bfloat16, "F32": np.float32, "F64": np.float64}
_ARITHMETIC = {"ADD": operator.add, "MUL": operator.mul, "FMA": fused}
_SCALES = {"D2": 1 / 2, "D4": 1 / 4, "D8": 1 / 8, "M2": 2, "M4": 4, "M8": 8}
_DIRECTIONS = {"RM": -np.inf, "RP": np.inf, "RZ": 0.0}
_ROUNDINGS = {"TRUNC": np.trunc, "FLOOR": np.floor, "CEIL": np.ceil}
_FUNCTIONS = {
    "EX2": np.exp2,
    "LG2": np.log2,
    "RCP": np.reciprocal,
    "SQRT": np.sqrt,
    "RSQ": lambda x: 1 / np.sqrt(x),
    "TANH": np.tanh,
}
_FAST_DIVISION_LIMIT = 2.0**60
"""Assumed. Operands larger than this, or smaller than its inverse, take the slow path."""


@handles("FADD FMUL FFMA")
@handles("DADD DMUL DFMA", "f64")
def arithmetic(warp: Warp, ins: Instruction) -> None:
    dtype = _type_of(ins)
    sources = [warp.real(operand, ins, dtype).astype(np.float64) for operand in ins.values[1:]]
    exact = _ARITHMETIC[ins.opcode[1:]](*sources) * ins.pick(_SCALES, 1)
    value = (np.clip(np.nan_to_num(exact), 0, 1) if ins.has("SAT") else exact).astype(dtype)
    if ins.has(*_DIRECTIONS):
        towards = ins.pick(_DIRECTIONS)
        went_against = np.sign(exact - value) == np.sign(towards - exact)
        value = np.where(went_against, np.nextafter(value, dtype(towards)), value)
    if dtype is np.float32:
        _put_canonical(warp, ins, value)
    else:
        warp.put_real(ins.values[0], value, dtype)


@handles("FSEL", "alu")
def select(warp: Warp, ins: Instruction) -> None:
    result, a, b, condition = ins.operands
    warp.put_real(result, np.where(warp.predicate(condition), warp.real(a, ins), warp.real(b, ins)))


@handles("FMNMX", "alu")
def extreme(warp: Warp, ins: Instruction) -> None:
    sources = [warp.real(operand, ins) for operand in ins.values[1:]]
    _put_canonical(warp, ins, _extreme(warp, ins, sources))


@handles("FSETP", "alu")
@handles("DSETP", "f64")
def compare(warp: Warp, ins: Instruction) -> None:
    """`MIN` and `MAX` say whether the first operand is the result, and whether both are NaN."""
    a, b = (warp.real(operand, ins, _type_of(ins)) for operand in ins.values)
    if ins.has("MIN", "MAX"):
        wins = (a < b if ins.has("MIN") else a > b) | (np.isnan(b) & ~np.isnan(a))
        put_conditions(warp, ins, wins, np.isnan(a) & np.isnan(b))
    else:
        holds = _compare(ins, a, b)
        put_conditions(warp, ins, holds, ~holds)


@handles("FSET", "alu")
def compare_to_float(warp: Warp, ins: Instruction) -> None:
    holds = _compare(ins, *(warp.real(operand, ins) for operand in ins.values[1:]))
    warp.put_real(ins.values[0], ins.pick(COMBINERS)(holds, warp.predicate(ins.predicates[0])))


@handles("HADD2 HMUL2 HFMA2")
@handles("HMNMX2 VHMNMX", "alu")
def half_arithmetic(warp: Warp, ins: Instruction) -> None:
    if ins.values[1:3] == ["-RZ", "RZ"] and len(ins.values) == 5:
        warp.put(ins.values[0], uniform(ins.immediate))  # ptxas moves constants this way.
        return
    sources = _half_sources(warp, ins, ins.values[1:])
    if "MNMX" in ins.opcode:
        value = _extreme(warp, ins, sources)
    else:
        value = _ARITHMETIC[ins.opcode[1:4]](*sources)
    if ins.has("F32"):
        warp.put_real(ins.values[0], value[0])
    else:
        low, high = as_words(value, _half_type(ins))
        warp.put(ins.values[0], high << 16 | low)


@handles("HSETP2")
def compare_halves(warp: Warp, ins: Instruction) -> None:
    put_conditions(warp, ins, *_compare(ins, *_half_sources(warp, ins, ins.values)))


@handles("F2FP", "alu")
def pack_halves(warp: Warp, ins: Instruction) -> None:
    high, low = (as_words(warp.real(operand, ins), _half_type(ins)) for operand in ins.values[1:])
    warp.put(ins.values[0], high << 16 | low)


@handles("F2F", "special", SPECIAL_FUNCTION)
def convert(warp: Warp, ins: Instruction) -> None:
    result, source = (_TYPES[modifier] for modifier in ins.modifiers if modifier in _TYPES)
    warp.put_real(ins.values[0], warp.real(ins.values[1], ins, source), result)


@handles("FRND", "special", SPECIAL_FUNCTION)
def round_to_whole(warp: Warp, ins: Instruction) -> None:
    dtype = ins.pick(_TYPES, np.float32)
    value = ins.pick(_ROUNDINGS, np.rint)(warp.real(ins.values[1], ins, dtype))
    warp.put_real(ins.values[0], value, dtype)


@handles("I2FP", "alu")
@handles("I2F", "special", SPECIAL_FUNCTION)
def from_integer(warp: Warp, ins: Instruction) -> None:
    if ins.has("S64", "U64"):
        value = warp.pair(ins.values[1]).astype(np.uint64 if ins.has("U64") else np.int64)
    else:
        bits = ins.pick({"U8": 8, "S8": 8, "U16": 16, "S16": 16}, 32)
        value = warp.word(ins.values[1]) & ((1 << bits) - 1)
        value = value if ins.has("U8", "U16", "U32") else signed(value, bits)
    warp.put_real(ins.values[0], value, ins.pick(_TYPES, np.float32))


@handles("F2I", "special", SPECIAL_FUNCTION)
def to_integer(warp: Warp, ins: Instruction) -> None:
    value = warp.real(ins.values[1], ins, ins.pick(_TYPES, np.float32)).astype(np.float64)
    value = ins.pick(_ROUNDINGS, np.rint)(np.nan_to_num(value))
    if ins.has("S64", "U64"):
        wide = value.astype(np.uint64 if ins.has("U64") else np.int64)
        warp.put_pair(ins.values[0], wide.astype(np.int64))
    else:
        limits = np.iinfo(np.uint32 if ins.has("U32") else np.int32)
        warp.put(ins.values[0], np.clip(value, limits.min, limits.max).astype(np.int64))


@handles("MUFU", "special", SPECIAL_FUNCTION)
def special_function(warp: Warp, ins: Instruction) -> None:
    """Rounded correctly, whereas the hardware may be off in the last bits."""
    if ins.has("RCP64H"):  # From the high word of an f64 to that of its reciprocal.
        high = as_float(warp.word(ins.values[1]) << 32, np.float64)
        warp.put(ins.values[0], as_words(1 / high, np.float64) >> 32)
    else:
        dtype = ins.pick(_TYPES, np.float32)
        value = ins.pick(_FUNCTIONS)(warp.real(ins.values[1], ins, dtype))
        warp.put_real(ins.values[0], value, dtype)


@handles("FCHK", "special", SPECIAL_FUNCTION)
def check_division(warp: Warp, ins: Instruction) -> None:
    """Whether a division needs the slow path."""
    sizes = abs(np.array([warp.real(operand, ins) for operand in ins.values]))
    in_range = (sizes > 1 / _FAST_DIVISION_LIMIT) & (sizes < _FAST_DIVISION_LIMIT)
    warp.put(ins.predicates[0], ~in_range.all(axis=0))


def _type_of(ins: Instruction) -> type[np.floating]:
    return np.float64 if ins.opcode[0] == "D" else np.float32


def _half_type(ins: Instruction) -> DTypeLike:
    return ml_dtypes.bfloat16 if ins.has("BF16_V2", "BF16") else np.float16


def _put_canonical(warp: Warp, ins: Instruction, value: np.ndarray) -> None:
    warp.put(ins.values[0], np.where(np.isnan(value), _CANONICAL_NAN, as_words(value)))


def _extreme(warp: Warp, ins: Instruction, sources: list[np.ndarray]) -> np.ndarray:
    """The minimum if the last operand holds, else the maximum."""
    smaller, larger = (np.minimum, np.maximum) if ins.has("NAN") else (np.fmin, np.fmax)
    return np.where(
        warp.predicate(ins.operands[-1]), smaller.reduce(sources), larger.reduce(sources)
    )


def _compare(ins: Instruction, a: np.ndarray, b: np.ndarray) -> Lanes:
    """A final U, as in `LTU`, makes the comparison hold for NaN too."""
    kind = next(modifier for modifier in ins.modifiers if not modifier.startswith("BF"))
    unordered = np.isnan(a) | np.isnan(b)
    if kind in ("NAN", "NUM"):
        return unordered == (kind == "NAN")
    return COMPARISONS[kind[:2]](a, b) | (unordered & (kind[2:] == "U"))


def _half_sources(warp: Warp, ins: Instruction, operands: list[str]) -> list[np.ndarray]:
    """Each source as two rows of f32, the low half first. An immediate is two operands."""
    sources = []
    remaining = iter(operands)
    for operand in remaining:
        name, _, swizzle = operand.lstrip("-").replace("|", "").partition(".")
        if name[0] in "RUc":
            words = warp.word(name)
        else:
            next(remaining)
            words, operand, swizzle = uniform(ins.immediate), "", ""
        shifts = {"": (0, 16), "H0_H0": (0, 0), "H1_H1": (16, 16)}[swizzle]
        value = np.array([as_float(words >> k, _half_type(ins)) for k in shifts], np.float32)
        value = abs(value) if "|" in operand else value
        sources.append(-value if operand.startswith("-") else value)
    return sources
