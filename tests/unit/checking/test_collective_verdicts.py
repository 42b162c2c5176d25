"""What `check` says of scans, pairs and bodies."""

from pathlib import Path

import pytest

from support import collectives
from support.collectives import Case
from support.simulated import butterfly, kernel
from support.values import Type
from xdsl_gpu_reduce import Verdict, check, parse, read

ROOT = Path(__file__).parents[3]
SOURCE = (ROOT / "docs/inputs/scan.mlir").read_text()
SHIFTS = (ROOT / "docs/inputs/scan-row-mask.mlir").read_text()
RIGHT_SHIFTS = SHIFTS.replace("row_mask = 8", "row_mask = 12")


def verdict(source, lowered, **options):
    report = check(parse(source), parse(lowered), **options)
    return report.verdict, str(report)


def test_a_scan_is_proved():
    assert check(parse(SOURCE), parse(RIGHT_SHIFTS)).proved


def test_threads_of_a_scan_that_share_a_mistake_share_a_line():
    found, text = verdict(SOURCE, SHIFTS)
    assert found is Verdict.WRONG
    assert "threads 32-47 are missing the inputs of threads 0-31" in text


def test_an_inclusive_scan_in_place_of_an_exclusive_one():
    zero = "%zero = arith.constant 0 : i32\n%sum ="
    exclusive = SOURCE.replace("%sum =", zero).replace("%x : i32", "%x exclusive(%zero) : i32")
    assert "threads 0-63 wrongly include their own inputs" in verdict(exclusive, RIGHT_SHIFTS)[1]


@pytest.mark.parametrize("chip", ["sm_90", "gfx942"])
@pytest.mark.parametrize("operand", ["%x", "%flag"])
def test_exclusive_sums_and_counts_are_proved(operand, chip):
    body = f"""%odd = arith.trunci %x : i32 to i1
        %flag = arith.extui %odd : i1 to i32
        %r = collective.scan subgroup add {operand} exclusive(%i7) : i32"""
    report = check(parse(kernel(body)), chip=chip, blocks=[100])
    assert report.proved, report


def pair_butterfly(combine, distances=(1, 2, 4, 8, 16)):
    """`combine` makes `{v}` and `{w}` of the own `{a}`, `{b}` and the other lane's `{c}`, `{d}`."""
    lines, a, b = ["%id = arith.index_cast %t : index to i32"], "%x", "%id"
    for n, distance in enumerate(distances):
        lines += (
            f"%got{n}, %p{n} = gpu.shuffle xor {a}, %i{distance}, %i32 : i32",
            f"%at{n}, %q{n} = gpu.shuffle xor {b}, %i{distance}, %i32 : i32",
            combine.format(a=a, b=b, c=f"%got{n}", d=f"%at{n}", v=f"%v{n}", w=f"%w{n}", n=n),
        )
        a, b = f"%v{n}", f"%w{n}"
    return kernel("\n".join(lines) + f"\n%r = arith.addi {b}, %i0 : i32")


ARGMAX = kernel("""%id = arith.index_cast %t : index to i32
    %best, %r = collective.arg_reduce subgroup maxsi %x, %id : i32, i32""")
KEEPS_THE_BETTER = """%more{n} = arith.cmpi sgt, {c}, {a} : i32
    %tie{n} = arith.cmpi eq, {c}, {a} : i32
    %tied{n} = arith.minsi {b}, {d} : i32
    %loser{n} = arith.select %tie{n}, %tied{n}, {b} : i32
    {v} = arith.maxsi {a}, {c} : i32
    {w} = arith.select %more{n}, {d}, %loser{n} : i32"""


def test_a_tie_that_is_broken_the_wrong_way():
    assert verdict(ARGMAX, pair_butterfly(KEEPS_THE_BETTER), blocks=[32])[0] is Verdict.RIGHT
    highest = pair_butterfly(KEEPS_THE_BETTER.replace("minsi", "maxsi"))
    found, text = verdict(ARGMAX, highest, blocks=[32])
    assert found is Verdict.WRONG
    assert "threads 0-31 tie at 0 in 'collective.arg_reduce'" in text
    assert "the lowest of their indices is 0" in text


def test_a_pair_that_misses_a_step():
    found, text = verdict(ARGMAX, pair_butterfly(KEEPS_THE_BETTER, (1, 2, 4, 8)), blocks=[32])
    assert found is Verdict.WRONG
    assert "threads 0-15 are missing the inputs of threads 16-31" in text


def reduce_by(body, promise="", type="i32"):
    """`body` makes `{r}` of `{a}` and `{b}`."""
    ops = body.format(r="%both", a="%lower", b="%upper", n=0)
    return kernel(
        f"""%r = collective.reduce subgroup {promise} %x : {type} {{
        ^bb0(%lower: {type}, %upper: {type}):
          {ops} : {type}
          gpu.yield %both : {type}
        }}""",
        type,
    )


FIRST_ODD = """%odd{n} = arith.trunci {a} : i32 to i1
    {r} = arith.select %odd{n}, {a}, {b}"""
ONE_PLUS = """%sum{n} = arith.addf {a}, {b} : f32
    %product{n} = arith.mulf {a}, {b} : f32
    {r} = arith.subf %sum{n}, %product{n}"""


def test_sides_in_the_wrong_order():
    found, text = verdict(reduce_by(FIRST_ODD), kernel(butterfly(FIRST_ODD)), blocks=[32])
    assert found is Verdict.WRONG
    assert "thread 1 puts thread 1 before thread 0, but the body folds in thread order" in text


@pytest.mark.parametrize(
    ("body", "promise", "law"),
    [(FIRST_ODD, "commutative", "commutative"), ("{r} = arith.subi {a}, {b}", "", "associative")],
)
def test_a_broken_promise(body, promise, law):
    report = check(parse(reduce_by(body, promise)), blocks=[32])
    assert report.verdict is Verdict.UNDECIDED
    assert f"is not {law}" in str(report) and "example: with a = " in str(report)


def test_another_bracketing_of_a_body_is_proved_on_its_promises():
    lowered = kernel(butterfly(ONE_PLUS, "f32", (16, 8, 4, 2, 1)), "f32")
    report = check(parse(reduce_by(ONE_PLUS, "commutative", "f32")), parse(lowered), blocks=[32])
    assert report.proved, report
    assert "is associative and commutative, up to rounding, which was only tested" in str(report)
    assert not check(parse(reduce_by(ONE_PLUS, "", "f32")), parse(lowered), blocks=[32]).proved


@pytest.mark.parametrize(
    "lowered",
    [
        butterfly(ONE_PLUS, "f32", (16, 8, 4, 2)),
        butterfly(ONE_PLUS, "f32", (16, 8, 4, 2, 1, 1)),
        butterfly(ONE_PLUS.replace("subf", "addf"), "f32", (16, 8, 4, 2, 1)),
    ],
    ids=["a step too few", "a step too many", "another body"],
)
def test_other_folds_are_not_taken_for_the_right_one(lowered):
    source = parse(reduce_by(ONE_PLUS, "commutative", "f32"))
    assert not check(source, parse(kernel(lowered, "f32")), blocks=[32])


@pytest.mark.parametrize("chip", ["sm_90", "gfx942"])
@pytest.mark.parametrize("op", ["reduce", "scan", "exclusive"])
def test_our_lowering_of_a_body_is_proved(op, chip):
    case = Case(op, collectives.recurrence(Type("i32")))
    report = check(parse(case.text()), chip=chip, blocks=[5, 200])
    assert report.proved, report


@pytest.mark.parametrize("name", ["softmax", "layer_norm"])
def test_the_examples_are_proved_on_short_rows_too(name):
    shapes = {"in": (2, 100), "out": (2, 100)}
    report = check(read(ROOT / f"examples/{name}.mlir"), chip="sm_90", args=shapes)
    assert report.proved, report
