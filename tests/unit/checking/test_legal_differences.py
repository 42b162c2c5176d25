"""What the rules leave open is not called wrong, and hides no mistake. Examples can be redone."""

import re

import numpy as np
import pytest

from support.simulated import butterfly, kernel
from support.verdicts import (
    UNDECIDED,
    WRONG,
    expect,
    judge,
    reduce,
    shuffles,
)
from xdsl_gpu_reduce import launch, parse

BACKWARDS = (16, 8, 4, 2, 1)


def using(use, body):
    return re.sub(r"%r\b", "%s", body) + "\n" + use


BRANCH = """%n = arith.constant 32.0 : f16
    %mean = arith.divf %s, %n : f16
    %above = arith.cmpf ogt, %x, %mean : f16
    %r = scf.if %above -> f16 { scf.yield %x : f16 } else { scf.yield %s : f16 }"""
SELECT = BRANCH[: BRANCH.index("%r =")] + "%r = arith.select %above, %x, %s : f16"
ADDRESS = """%bits = arith.bitcast %s : f16 to i16
    %wide = arith.index_castui %bits : i16 to index
    %exponent = arith.shrui %wide, %c10 : index
    %mixed = arith.xori %wide, %exponent : index
    %at = arith.andi %mixed, %c3 : index
    %r = memref.load %in[%at] : memref<?xf16>"""


@pytest.mark.parametrize(
    ("before", "after"),
    [(BRANCH, BRANCH), (ADDRESS, ADDRESS), (SELECT, BRANCH), (BRANCH, SELECT)],
    ids=["branch", "address", "select to branch", "branch to select"],
)
def test_the_order_of_a_sum_may_flip_a_decision(before, after):
    def verdict(distances):
        lowered = using(after, shuffles("addf", "f16", distances=distances))
        return judge(using(before, reduce("add", "f16")), lowered, "f16", chip="gfx1100")

    report = verdict(BACKWARDS)
    assert report.verdict is not WRONG and not report.proved, report
    expect(verdict(BACKWARDS[1:]), WRONG)


@pytest.mark.parametrize("threads", [1, 32])
@pytest.mark.parametrize(
    "use",
    [
        "%one = arith.constant 1.0 : f32\n%r = math.copysign %one, %s : f32",
        "%bits = arith.bitcast %s : f32 to i32\n%r = arith.sitofp %bits : i32 to f32",
        """%bits = arith.bitcast %s : f32 to i32
        %minus = arith.cmpi slt, %bits, %i0 : i32
        %r = scf.if %minus -> f32 { %a = math.absf %x : f32
          scf.yield %a : f32 } else { %b = arith.constant 7.0 : f32
          scf.yield %b : f32 }""",
    ],
    ids=["sign", "bits", "branch"],
)
def test_any_nan_will_do(use, threads):
    other_nan = """%is_nan = arith.cmpf uno, %m, %m : f32
        %nan = arith.constant 0xFFC00001 : f32
        %s = arith.select %is_nan, %nan, %m : f32
        """
    source = reduce("maximumf", "f32")
    lowered = source.replace("%r", "%m") + "\n" + other_nan + use
    expect(judge(using(use, source), lowered, "f32", blocks=[threads]), UNDECIDED, "of a NaN")


def padded(distances=BACKWARDS, flag=""):
    pad = "%pad = arith.constant 0.0 : f32\n%v = arith.addf %x, %pad : f32\n"
    return pad + butterfly(f"{{r}} = arith.addf {{a}}, {{b}} {flag}", "f32", distances, "%v")


@pytest.mark.parametrize(("flag", "verdict"), [("", WRONG), ("fastmath<nsz>", UNDECIDED)])
def test_padding_with_a_positive_zero_is_named_and_can_be_accepted(flag, verdict):
    pair = reduce("add", "f32"), padded(flag=flag), "f32"
    expect(judge(*pair), verdict, "only the sign of a zero", "`ignore_zero_sign` accepts that")
    accepted = judge(*pair, ignore_zero_sign=True)
    assert accepted.proved and "the sign of a zero is ignored" in accepted.text


@pytest.mark.parametrize("ignored", [False, True])
def test_padding_hides_no_other_mistake(ignored):
    report = judge(reduce("add", "f32"), padded(BACKWARDS[1:]), "f32", ignore_zero_sign=ignored)
    expect(report, WRONG, "missing the inputs of threads 16-31")
    assert "zero" not in report.text


def read_back(text, size, dtype):
    """The input that an example describes."""
    values = np.zeros(size, dtype)
    if "[1, 2, ..., 8] repeated" in text:
        values[:] = np.arange(size) % 8 + 1
    elif "[1, 2, 3, 4, ...]" in text:
        values[:] = np.arange(size) + 1
    elif usual := re.search(r"%in all ([^ ,]+)", text):
        values[:] = dtype(usual[1])
    for start, listed in re.findall(r"%in\[(\d+)\] (?:onwards )?= (\[.*?\]|[^ ,]+)", text):
        numbers = [dtype(each) for each in listed.strip("[]").split(", ")]
        values[int(start) : int(start) + len(numbers)] = numbers
    return values


@pytest.mark.parametrize(
    ("source", "lowered", "type", "dtype"),
    [
        (reduce("add", "f32"), shuffles("addf", "f32", distances=(1, 2, 4, 8)), "f32", np.float32),
        (reduce("add"), shuffles("xori"), "i32", np.int32),
        (reduce("maxsi"), shuffles("maxui"), "i32", np.int32),
        (reduce("add", cluster=1), "%r = arith.andi %x, %i_65537 : i32", "i32", np.int32),
        (reduce("add"), using("%b = arith.xori %s, %x : i32\n%low = arith.andi %b, %i1023 : i32\n"
         "%rare = arith.cmpi eq, %low, %i777 : i32\n%r = arith.select %rare, %x, %s : i32",
         shuffles("addi")), "i32", np.int32),
    ],
    ids=["floats", "counting", "one stands out", "special", "random"],
)  # fmt: skip
def test_an_example_can_be_recomputed(source, lowered, type, dtype):
    text = judge(source, lowered, type).text
    at, *shown = re.search(r"%out\[(\d+)\] is (\S+) and should be (\S+)", text).groups()
    for body, number in zip((lowered, source), shown, strict=True):
        out = np.zeros(32, dtype)
        launch(parse(kernel(body, type)), None, [read_back(text, 32, dtype), out], block=32)
        assert out[int(at)] == dtype(number), text
