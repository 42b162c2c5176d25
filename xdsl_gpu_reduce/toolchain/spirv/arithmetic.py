"""The elementwise ops of `arith`, `index` and `math`, on one element."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from xdsl.dialects.arith import CMPF_COMPARISON_OPERATIONS, CMPI_COMPARISON_OPERATIONS

from xdsl_gpu_reduce.toolchain.spirv.assembler import Id, Untranslatable
from xdsl_gpu_reduce.toolchain.spirv.scalars import ScalarForm, as_bool, as_integer, is_nan, number

_UNSIGNED = {
    "addi": "IAdd", "subi": "ISub", "muli": "IMul", "divui": "UDiv", "remui": "UMod",
    "andi": "BitwiseAnd", "ori": "BitwiseOr", "xori": "BitwiseXor",
    "shli": "ShiftLeftLogical", "shrui": "ShiftRightLogical",
}  # fmt: skip
_FLOAT = {"addf": "FAdd", "subf": "FSub", "mulf": "FMul", "divf": "FDiv"}
_ORDERS = {
    "lt": "LessThan", "le": "LessThanEqual", "gt": "GreaterThan", "ge": "GreaterThanEqual",
    "eq": "Equal", "ne": "NotEqual",
}  # fmt: skip
_GLSL = {
    "absf": "FAbs", "floor": "Floor", "ceil": "Ceil", "trunc": "Trunc", "roundeven": "RoundEven",
    "sqrt": "Sqrt", "rsqrt": "InverseSqrt", "fma": "Fma",
}  # fmt: skip
_GLSL_F32 = (
    "exp", "exp2", "log", "log2", "sin", "cos", "tan", "asin", "acos", "atan", "atan2",
    "sinh", "cosh", "asinh", "acosh", "atanh",
)  # fmt: skip
CONVERSIONS = (
    "bitcast", "extui", "extsi", "trunci", "index_castui", "index_cast", "extf", "truncf",
    "fptoui", "fptosi", "uitofp", "sitofp",
)  # fmt: skip


def compute(name: str, scalar: ScalarForm, a: Id, *others: Id) -> Id:
    """`name` is without its dialect. Operands and result are all of the type `scalar`."""
    if name in _UNSIGNED:
        return scalar.wrapped(a.apply(_UNSIGNED[name], *others))
    if name in _INTEGER:
        return scalar.wrapped(_INTEGER[name](scalar, a, *others))
    if name in _UNARY_INTEGER:
        return scalar.wrapped(_UNARY_INTEGER[name](scalar, a))
    if name in _EXACT:
        return _EXACT[name](a, *others)
    if name in _FLOAT:
        result = a.apply(_FLOAT[name], *others)
        a.asm.decorate(result.name, "NoContraction")
    elif name in _GLSL:
        result = a.glsl(_GLSL[name], *others)
    elif a.type == "f32" and name in _GLSL_F32:
        result = a.glsl(name.capitalize(), *others)
    elif a.type == "f32" and name in _COMPOSED:
        result = _COMPOSED[name](a, *others)
    else:
        raise Untranslatable("is not supported for SPIR-V" + " in f64" * (a.type == "f64"))
    return scalar.rounded(result)


def compare(code: int, scalar: ScalarForm, a: Id, b: Id) -> Id:
    """`cmpi` or `cmpf` with that predicate."""
    if scalar.fraction:
        return as_integer(_compare_floats(CMPF_COMPARISON_OPERATIONS[code], a, b))
    return as_integer(compare_integers(CMPI_COMPARISON_OPERATIONS[code], scalar, a, b))


def _compare_floats(name: str, a: Id, b: Id) -> Id:
    if name in ("false", "true"):
        return a.asm.constant(name == "true").test("IEqual", 1)
    unordered = is_nan(a) | is_nan(b)
    if name in ("ord", "uno"):
        return unordered if name == "uno" else ~unordered
    # wgpu drops the difference between ordered and unordered instructions.
    holds = a.test(f"FOrd{_ORDERS[name[1:]]}", b)
    return holds | unordered if name[0] == "u" else holds & ~unordered


def compare_integers(name: str, scalar: ScalarForm, a: Id, b: Id) -> Id:
    if name[0] == "s":
        a, b = scalar.signed(a), scalar.signed(b)
    return a.test((name[:-2].upper() or "I") + _ORDERS[name[-2:]], b)


def convert(name: str, source: ScalarForm, result: ScalarForm, value: Id) -> Id:
    asm = value.asm
    match name:
        case "bitcast":
            return result.from_bits(source.to_bits(value))
        case "extui" | "trunci" | "index_castui":
            return result.wrapped(value)
        case "extsi" | "index_cast":
            return result.from_signed(source.signed(value))
        case "fptoui":
            return result.wrapped(asm.value("ConvertFToU", result.type, value))
        case "fptosi":
            return result.from_signed(asm.value("ConvertFToS", f"s{result.held}", value))
        case "uitofp":
            return result.rounded(asm.value("ConvertUToF", result.type, value))
        case "sitofp":
            return result.rounded(asm.value("ConvertSToF", result.type, source.signed(value)))
        case "extf":
            return value.resized(result.held)
        case _:
            return result.rounded(value.resized(result.held))


def _quotient(scalar: ScalarForm, a: Id, b: Id) -> Id:
    return scalar.signed(a).apply("SDiv", scalar.signed(b)).viewed("u")


def _rounded_quotient(upwards: bool, scalar: ScalarForm, a: Id, b: Id) -> Id:
    quotient = _quotient(scalar, a, b)
    is_inexact = scalar.wrapped(quotient * b).test("INotEqual", a)
    is_positive = ((a ^ b) & scalar.sign).test("IEqual", 0)
    if upwards:
        return (is_inexact & is_positive).choose(quotient + 1, quotient)
    return (is_inexact & ~is_positive).choose(quotient - 1, quotient)


def _extreme(order: str, scalar: ScalarForm, a: Id, b: Id) -> Id:
    return compare_integers(order, scalar, a, b).choose(a, b)


def _population(scalar: ScalarForm, a: Id) -> Id:
    halves = [(a >> shift).resized(32) for shift in range(0, a.bits, 32)]
    first, *rest = (a.asm.value("BitCount", "u32", half) for half in halves)
    return sum(rest, first)


def _leading_zeros(scalar: ScalarForm, a: Id) -> Id:
    for step in range((scalar.width - 1).bit_length()):
        a |= a >> (1 << step)
    return a.asm.constant(scalar.width) - _population(scalar, a)


_INTEGER: dict[str, Callable[[ScalarForm, Id, Id], Id]] = {
    "divsi": _quotient,
    # Vulkan leaves OpSRem undefined for negative operands.
    "remsi": lambda s, a, b: a - _quotient(s, a, b) * b,
    "floordivsi": partial(_rounded_quotient, False),
    "ceildivsi": partial(_rounded_quotient, True),
    "ceildivui": lambda s, a, b: a.test("IEqual", 0).choose(a, (a - 1).apply("UDiv", b) + 1),
    "shrsi": lambda s, a, b: s.signed(a).apply("ShiftRightArithmetic", b).viewed("u"),
    "minsi": partial(_extreme, "slt"),
    "maxsi": partial(_extreme, "sgt"),
    "minui": partial(_extreme, "ult"),
    "maxui": partial(_extreme, "ugt"),
}
_UNARY_INTEGER: dict[str, Callable[[ScalarForm, Id], Id]] = {
    "absi": lambda s, a: a.test("ULessThan", s.sign).choose(a, a.like(0) - a),
    "ctpop": _population,
    "ctlz": _leading_zeros,
    "cttz": lambda s, a: _population(s, s.wrapped((a ^ -1) & a - 1)),
}


def _float_extreme(is_maximum: bool, nan_wins: bool, a: Id, b: Id) -> Id:
    """In integers: Vulkan's own leave open which zero they give, and wgpu's also which NaN."""
    x, y = a.viewed("s"), b.viewed("s")
    both_negative = (x & y).test("SLessThan", 0)
    is_greater = x.test("SGreaterThan", y).test("LogicalNotEqual", both_negative)
    wins, loses = (is_nan(a), is_nan(b))[:: 1 if nan_wins else -1]
    return (wins | (is_greater if is_maximum else ~is_greater) & ~loses).choose(a, b)


def _with_sign(size: Id, sign: Id) -> Id:
    top = 1 << size.bits - 1
    return (size.viewed("u") & top - 1 | sign.viewed("u") & top).viewed("f")


def _negated(a: Id) -> Id:
    return (a.viewed("u") ^ 1 << a.bits - 1).viewed("f")


def _round(a: Id) -> Id:
    """Halves go away from zero. GLSL's `Round` may take them either way."""
    whole = (size := a.glsl("FAbs")).glsl("Floor")
    is_half = size.apply("FSub", whole).test("FOrdGreaterThanEqual", number(a, 0.5))
    return _with_sign(is_half.choose(whole.apply("FAdd", number(a, 1)), whole), a)


_EXACT: dict[str, Callable[..., Id]] = {
    "maximumf": partial(_float_extreme, True, True),
    "minimumf": partial(_float_extreme, False, True),
    "maxnumf": partial(_float_extreme, True, False),
    "minnumf": partial(_float_extreme, False, False),
    "negf": _negated,
    "copysign": _with_sign,
    "round": _round,
}


def _power(a: Id, b: Id) -> Id:
    """GLSL's is undefined for a negative base, and for a zero one unless `b` is positive."""
    size, half = a.glsl("FAbs"), b.apply("FMul", number(a, 0.5))
    is_whole, is_even = (each.glsl("Floor").test("FOrdEqual", each) for each in (b, half))
    at_zero = b.test("FOrdLessThan", 0).choose(number(a, math.inf), 0)
    result = size.test("FOrdEqual", 0).choose(at_zero, size.glsl("Pow", b))
    result = (is_whole & ~is_even).choose(_with_sign(result, a), result)
    result = (a.test("FOrdLessThan", 0) & ~is_whole).choose(number(a, math.nan), result)
    return b.test("FOrdEqual", 0).choose(number(a, 1), result)


def _tanh(a: Id) -> Id:
    """GLSL's is a quotient of exponentials, which overflow."""
    is_large = a.glsl("FAbs").test("FOrdGreaterThan", number(a, 10))
    return is_large.choose(_with_sign(number(a, 1), a), a.glsl("Tanh"))


def _log10(a: Id) -> Id:
    return a.glsl("Log2").apply("FMul", number(a, math.log10(2)))


def _polynomial(a: Id, *coefficients: float) -> Id:
    """With no constant term: the first coefficient is that of `a`."""
    total = number(a, 0)
    for coefficient in reversed(coefficients):
        total = total.apply("FAdd", number(a, coefficient)).apply("FMul", a)
    return total


def _near_zero(a: Id, series: Sequence[float], elsewhere: Id) -> Id:
    is_small = a.glsl("FAbs").test("FOrdLessThan", number(a, 0.125))
    return is_small.choose(_with_sign(_polynomial(a, *series), a), elsewhere)


def _expm1(a: Id) -> Id:
    series = [1 / math.factorial(n) for n in range(1, 7)]
    return _near_zero(a, series, a.glsl("Exp").apply("FSub", number(a, 1)))


def _log1p(a: Id) -> Id:
    series = [-((-1) ** n) / n for n in range(1, 9)]
    return _near_zero(a, series, a.apply("FAdd", number(a, 1)).glsl("Log"))


def _erf(a: Id) -> Id:
    """Abramowitz and Stegun's formula 7.1.26, which is within 1.5e-7."""
    one = number(a, 1)
    t = one.apply("FDiv", _polynomial(a.glsl("FAbs"), 0.3275911).apply("FAdd", one))
    factor = _polynomial(t, 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429)
    tail = factor.apply("FMul", _negated(a.apply("FMul", a)).glsl("Exp"))
    series = [2 / math.sqrt(math.pi) * each for each in (1, 0, -1 / 3, 0, 1 / 10, 0, -1 / 42)]
    return _near_zero(a, series, _with_sign(one.apply("FSub", tail), a))


_COMPOSED: dict[str, Callable[..., Id]] = {
    "powf": _power,
    "erf": _erf,
    "expm1": _expm1,
    "log1p": _log1p,
    "tanh": _tanh,
    "log10": _log10,
}


def select(condition: Id, yes: Id, no: Id) -> Id:
    return as_bool(condition).choose(yes, no)


def classify(name: str, value: Id) -> Id:
    """`math.isnan`, `isinf` and `isfinite`."""
    size, infinity = value.glsl("FAbs").viewed("u"), number(value, math.inf).viewed("u")
    tests = {"isnan": "UGreaterThan", "isinf": "IEqual", "isfinite": "ULessThan"}
    return as_integer(size.test(tests[name], infinity))
