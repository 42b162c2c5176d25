"""The simulator's arithmetic, bit for bit against Python's integers and fractions."""

import math
import operator
import random
from fractions import Fraction
from itertools import product

import ml_dtypes
import numpy as np
import pytest

from support.simulated import fault, run
from xdsl_gpu_reduce.reading import parse
from xdsl_gpu_reduce.simulator import Problem, launch

# The dtype, the significant bits and the greatest exponent, as in IEEE 754.
FLOATS = {
    "f16": (np.float16, 11, 15),
    "bf16": (ml_dtypes.bfloat16, 8, 127),
    "f32": (np.float32, 24, 127),
    "f64": (np.float64, 53, 1023),
}


def array(type, values):
    return np.array(values, FLOATS[type][0] if type in FLOATS else object)


def apply(op, source, result, *columns):
    """Runs `op` on `%a`, `%b` and `%c`, one row to a block."""
    names = "abc"[: len(columns)]
    module = parse(f"""gpu.module @m {{
      gpu.func @k({"".join(f"%{n}s: memref<?x{source}>, " for n in names)}
                  %out: memref<?x{result}>) kernel {{
        %i = gpu.block_id x
        {" ".join(f"%{n} = memref.load %{n}s[%i] : memref<?x{source}>" for n in names)}
        %r = {op}
        memref.store %r, %out[%i] : memref<?x{result}>
        gpu.return
      }}
    }}""")
    out = array(result, [0] * len(columns[0]))
    launch(module, None, [*(array(source, c) for c in columns), out], block=1, grid=len(out))
    return [float(x) if result in FLOATS else int(x) % (1 << int(result[1:])) for x in out]


def integers(width):
    rng, sign = random.Random(width), 1 << width - 1
    edges = [0, 1, 2, 3, -1, -2, sign, sign - 1, sign + 1, width - 1]
    return sorted({n % (2 * sign) for n in edges} | {rng.getrandbits(width) for _ in range(6)})


def signed(bits, width):
    return bits - (bits >> width - 1 << width)


UNSIGNED = {
    "addi": operator.add,
    "subi": operator.sub,
    "muli": operator.mul,
    "andi": operator.and_,
    "ori": operator.or_,
    "xori": operator.xor,
    "minui": min,
    "maxui": max,
    "divui": operator.floordiv,
    "ceildivui": lambda a, b: -(-a // b),
    "remui": operator.mod,
    "shli": operator.lshift,
    "shrui": operator.rshift,
}
SIGNED = {
    "minsi": min,
    "maxsi": max,
    "divsi": lambda a, b: int(Fraction(a, b)),
    "floordivsi": operator.floordiv,
    "ceildivsi": lambda a, b: -(-a // b),
    "remsi": lambda a, b: a - b * int(Fraction(a, b)),
    "shrsi": operator.rshift,
}
each_width = pytest.mark.parametrize("width", [1, 7, 8, 24, 32, 64, 65, 128])


@each_width
def test_binary_integer_ops(width):
    type, size = f"i{width}", 1 << width
    for name, right in (UNSIGNED | SIGNED).items():
        values = [signed(n, width) if name in SIGNED else n for n in integers(width)]
        pairs = list(product(values, values))
        if "div" in name or "rem" in name:
            pairs = [(a, b) for a, b in pairs if b and (a, b) != (-size // 2, -1)]
        elif name.startswith("sh"):
            pairs = [(a, b) for a, b in pairs if 0 <= b < width]
        got = apply(f"arith.{name} %a, %b : {type}", type, type, *zip(*pairs, strict=True))
        assert got == [right(a, b) % size for a, b in pairs], name


@each_width
def test_integer_comparisons(width):
    pairs = list(product(integers(width), repeat=2))
    for name in ("eq", "ne", *map("".join, product("su", ("lt", "le", "gt", "ge")))):
        op = f"arith.cmpi {name}, %a, %b : i{width}"
        rows = [[signed(n, width) if name[0] == "s" else n for n in pair] for pair in pairs]
        right = [getattr(operator, name[-2:])(*row) for row in rows]
        assert apply(op, f"i{width}", "i1", *zip(*pairs, strict=True)) == right, name


@each_width
def test_bit_counts_and_casts(width):
    type, values = f"i{width}", integers(width)
    counts = {
        "ctpop": int.bit_count,
        "ctlz": lambda n: width - n.bit_length(),
        "cttz": lambda n: (n & -n).bit_length() - 1 if n else width,
    }
    for name, right in counts.items():
        assert apply(f"math.{name} %a : {type}", type, type, values) == [*map(right, values)], name
    assert apply(f"arith.extui %a : {type} to i130", type, "i130", values) == values
    extended = [signed(n, width) % (1 << 130) for n in values]
    assert apply(f"arith.extsi %a : {type} to i130", type, "i130", values) == extended
    assert apply(f"arith.trunci %a : i130 to {type}", "i130", type, extended) == values


def nearest(type, exact):
    """Rounds to nearest, ties to even."""
    _, precision, greatest = FLOATS[type]
    size = abs(Fraction(exact))
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    exponent -= size < Fraction(2) ** exponent
    step = Fraction(2) ** (max(exponent, 1 - greatest) - precision + 1)
    rounded = round(size / step) * step
    return (-1 if exact < 0 else 1) * (math.inf if rounded >= 2 << greatest else float(rounded))


def floats(type, count, seed):
    """Most are near 1, so that they interact. Some are huge, and some subnormal."""
    rng, (_, precision, greatest) = random.Random(seed), FLOATS[type]
    exponents = [*range(-3, 4), *range(-3, 4), greatest - 1, -greatest - 2, -precision]
    return [
        nearest(type, rng.choice((-1, 1)) * rng.uniform(1, 2) * 2.0 ** rng.choice(exponents))
        for _ in range(count)
    ]


@pytest.mark.parametrize("type", FLOATS)
@pytest.mark.parametrize(
    ("op", "exact"),
    [
        ("arith.addf %a, %b", lambda a, b, c: a + b),
        ("arith.subf %a, %b", lambda a, b, c: a - b),
        ("arith.mulf %a, %b", lambda a, b, c: a * b),
        ("arith.divf %a, %b", lambda a, b, c: a / b),
        ("math.fma %a, %b, %c", lambda a, b, c: a * b + c),
    ],
    ids=["add", "sub", "mul", "div", "fma"],
)
def test_floats_round_once(type, op, exact):
    columns = [floats(type, 400, seed) for seed in range(3)]
    right = [nearest(type, exact(*map(Fraction, row))) for row in zip(*columns, strict=True)]
    assert apply(f"{op} : {type}", type, type, *columns) == right


@pytest.mark.parametrize("type", ["f16", "bf16", "f32"])
def test_conversions_just_beside_a_tie(type):
    """Going through a wider float would round these twice, to the wrong side."""
    precision = FLOATS[type][1]
    doubles = [1 + 2.0**-precision * odd + off for odd in (1, 3) for off in (2**-50, 0, -(2**-50))]
    got = apply(f"arith.truncf %a : f64 to {type}", "f64", type, doubles)
    assert got == [nearest(type, x) for x in doubles]
    longs = [(1 << 62) + (odd << 62 - precision) + off for odd in (1, 3) for off in (1, 0, -1)]
    longs += [-n for n in longs] + [2049, 2051]
    got = apply(f"arith.sitofp %a : i64 to {type}", "i64", type, longs)
    assert got == [nearest(type, n) for n in longs]


@pytest.mark.parametrize("type", FLOATS)
@pytest.mark.parametrize(
    ("name", "right"),
    [
        ("minimumf", "nan nan nan -0.0 -0.0 -inf"),
        ("maximumf", "nan nan nan 0.0 0.0 1.0"),
        ("minnumf", "1.0 1.0 nan -0.0 -0.0 -inf"),
        ("maxnumf", "1.0 1.0 nan 0.0 0.0 1.0"),
        ("addf", "nan nan nan 0.0 0.0 -inf"),
    ],
)
def test_nan_and_signed_zero(type, name, right):
    a, b = [math.nan, 1, math.nan, 0.0, -0.0, -math.inf], [1, math.nan, math.nan, -0.0, 0.0, 1]
    assert " ".join(map(str, apply(f"arith.{name} %a, %b : {type}", type, type, a, b))) == right


def test_float_comparisons():
    a, b = [1, 2, 3, math.nan], [2, 2, 2, 2]
    for name in ("eq", "ne", "lt", "le", "gt", "ge"):
        ordered = [getattr(operator, name)(x, 2) for x in a[:3]]
        for prefix, with_nan in (("o", 0), ("u", 1)):
            got = apply(f"arith.cmpf {prefix}{name}, %a, %b : f32", "f32", "i1", a, b)
            assert got == [*ordered, with_nan], prefix + name


@pytest.mark.parametrize("name", ["sqrt", "exp", "log", "tanh", "erf", "sin", "floor", "ceil"])
def test_math(name):
    values = [0.25, 1.5, 2.5, 9.0]
    right = [nearest("f32", getattr(math, name)(x)) for x in values]
    assert apply(f"math.{name} %a : f32", "f32", "f32", values) == right


def test_rounding_to_integers():
    values = [0.5, 1.5, 2.5, -2.5]
    assert apply("math.round %a : f32", "f32", "f32", values) == [1, 2, 3, -3]
    assert apply("math.roundeven %a : f32", "f32", "f32", values) == [0, 2, 2, -2]
    assert apply("arith.fptosi %a : f32 to i8", "f32", "i8", values) == [0, 1, 2, 254]


def test_vectors():
    got = run(
        """%v = vector.from_elements %x, %i2 : vector<2xi32>
        %halves = vector.bitcast %v : vector<2xi32> to vector<4xi16>
        %turned = vector.shuffle %halves, %halves [1, 0, 2, 3] : vector<4xi16>, vector<4xi16>
        %back = vector.bitcast %turned : vector<4xi16> to vector<2xi32>
        %r = vector.reduction <add>, %back : vector<2xi32> into i32""",
        3,
    )
    assert got == [0x10002, 0x20002, 0x30002]


@pytest.mark.parametrize(
    ("body", "problem", "thread"),
    [
        ("%r = arith.shli %i1, %x : i32", Problem.UNDEFINED, 31),
        ("%r = arith.addi %x, %i2147483640 overflow<nsw> : i32", Problem.UNDEFINED, 7),
        ("%r = arith.subi %i4, %x overflow<nuw> : i32", Problem.UNDEFINED, 4),
        ("%d = arith.subi %x, %i3 : i32\n%r = arith.divsi %x, %d : i32", Problem.OPERAND, 2),
    ],
)
def test_what_llvm_leaves_undefined(body, problem, thread):
    found = fault(body)
    assert (found.problem, found.thread) == (problem, thread)
