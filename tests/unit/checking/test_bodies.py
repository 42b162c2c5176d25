"""A body is tested for what it promises, whatever the two trees are."""

import pytest

from support.verdicts import (
    RIGHT,
    UNDECIDED,
    body_reduce,
    expect,
    judge,
)


def of_integers(ops):
    return body_reduce(f"{ops} : i32\ngpu.yield %y : i32")


@pytest.mark.parametrize(
    "ops",
    [
        "%y = arith.subi %a, %b",
        "%one = arith.constant 1 : i32\n%s = arith.addi %a, %b : i32\n%y = arith.shrsi %s, %one",
        "%m = arith.constant 1000000 : i32\n%s = arith.addi %a, %b : i32\n%y = arith.minsi %s, %m",
    ],
    ids=["difference", "mean", "sum with a ceiling"],
)
@pytest.mark.parametrize("threads", [2, 64])
def test_integer_bodies_that_are_not_associative(ops, threads):
    expect(judge(of_integers(ops), blocks=[threads]), UNDECIDED, "is not associative", "f(a, b)")


def softmax(upper="%scaled2", promise="commutative", type="f32"):
    return f"""%one = arith.constant 1.0 : {type}
        %max, %sum = collective.reduce workgroup {promise} %x, %one : {type}, {type} {{
        ^bb0(%m1: {type}, %s1: {type}, %m2: {type}, %s2: {type}):
          %m = arith.maximumf %m1, %m2 : {type}
          %d1 = arith.subf %m1, %m : {type}
          %d2 = arith.subf %m2, %m : {type}
          %e1 = math.exp %d1 : {type}
          %e2 = math.exp %d2 : {type}
          %scaled1 = arith.mulf %s1, %e1 : {type}
          %scaled2 = arith.mulf %s2, %e2 : {type}
          %s = arith.addf %scaled1, {upper} : {type}
          gpu.yield %m, %s : {type}, {type}
        }}
        %r = arith.divf %max, %sum : {type}"""


@pytest.mark.parametrize("type", ["bf16", "f16", "f32", "f64"])
def test_a_combiner_that_forgets_to_rescale(type):
    report = judge(softmax("%s2", "", type), None, type, blocks=[100])
    expect(report, UNDECIDED, "is not associative")
    assert "is not" not in judge(softmax(type=type), None, type, blocks=[100]).text


@pytest.mark.parametrize("chip", ["sm_90", "gfx942"])
def test_a_body_that_rounds_is_right_in_another_tree(chip):
    expect(judge(softmax(), None, "f32", blocks=[200], chip=chip), RIGHT)


def test_a_body_that_rounds_hides_no_lost_or_repeated_input():
    for change in (
        "%c0 : index\n%v = arith.select %is, %one, %x : f32",
        "%c9 : index\n%twice = arith.addf %x, %one : f32\n%v = arith.select %is, %twice, %x : f32",
    ):
        lowered = softmax().replace(
            "%max, %sum =", f"%is = arith.cmpi eq, %t, {change}\n%max, %sum ="
        )
        assert not judge(
            softmax(),
            lowered.replace("%x, %one : f32, f32", "%v, %one : f32, f32"),
            "f32",
            blocks=[64],
        )


def test_the_promise_to_commute():
    def first(promise):
        return f"""%r = collective.reduce subgroup {promise} %x : i32 {{
            ^bb0(%a: i32, %b: i32): gpu.yield %a : i32 }}"""

    assert judge(first("")).proved
    expect(judge(first("commutative")), UNDECIDED, "is not commutative", "f(b, a)")


def test_a_float_body_that_fails_only_on_nans_is_not_proved():
    larger = "%c = arith.cmpf ogt, %a, %b : f32\n%y = arith.select %c, %a, %b : f32\n"
    report = judge(body_reduce(larger + "gpu.yield %y : f32", "f32"), None, "f32")
    expect(report, RIGHT, "tested, not proved", "left out: inputs on which the body")


def test_a_body_that_may_overflow_in_another_tree():
    expect(judge(of_integers("%y = arith.addi %a, %b overflow<nsw>"), blocks=[100, 256]), RIGHT)
