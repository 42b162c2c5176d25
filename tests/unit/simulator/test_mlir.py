"""The simulator and `check` on what MLIR 22's own patterns make."""

import numpy as np
import pytest

from support.simulated import below, kernel
from xdsl_gpu_reduce.checking import Verdict, check
from xdsl_gpu_reduce.reading import parse
from xdsl_gpu_reduce.simulator import Fault, Problem, launch
from xdsl_gpu_reduce.toolchain import run_tool

pytestmark = pytest.mark.needs_mlir

BLOCK_SUM = "%r = gpu.all_reduce add %x uniform {} : (i32) -> i32"
SUBGROUP_SUM = "%r = gpu.subgroup_reduce add %x : (i32) -> i32"
TWICE = """%r = scf.for %n = %c0 to %c2 step %c1 iter_args(%v = %x) -> i32 {
      %sum = gpu.all_reduce add %v uniform {} : (i32) -> i32
      scf.yield %sum : i32
    }"""


def lowered_by_mlir(body, chip):
    options = "expand-to-shuffles" + f" target={chip}" * chip.startswith("gfx")
    passes = ["--convert-scf-to-cf", "--test-gpu-rewrite"]
    passes.append(f"--test-gpu-subgroup-reduce-lowering={options}")
    return parse(run_tool("mlir-opt", *passes, stdin=kernel(body)))


def run(module, chip, threads):
    values = np.arange(1, threads + 1, dtype=np.int32)
    launch(module, None, [values, values], block=threads, chip=chip)
    return set(values.tolist())


def verdict(body, lowered, chip, threads):
    return check(parse(kernel(body)), lowered, chip=chip, blocks=[threads])


@pytest.mark.parametrize(
    ("body", "chip", "threads", "problem", "message"),
    [
        (TWICE, "sm_80", 64, Problem.RACE, "loads that byte in 'memref.load', with no barrier"),
        (BLOCK_SUM, "sm_80", 96, Problem.RACE, "races on workgroup memory"),
        (SUBGROUP_SUM, "gfx942", 40, Problem.UNDEFINED, "reads lane 63, a dead lane"),
        (below(20, SUBGROUP_SUM), "sm_80", 32, Problem.MEMBER_MASK, "lanes 20-31, which are on"),
    ],
    ids=["loop", "three warps", "partial wave", "branch"],
)
def test_faults(body, chip, threads, problem, message):
    lowered = lowered_by_mlir(body, chip)
    with pytest.raises(Fault, match=message) as caught:
        run(lowered, chip, threads)
    assert caught.value.problem is problem
    assert verdict(body, lowered, chip, threads).verdict is Verdict.WRONG
    assert verdict(body, None, chip, threads).proved


@pytest.mark.parametrize(
    ("body", "chip", "threads", "wrong", "message"),
    [
        (BLOCK_SUM, "gfx942", 20, 10, "are missing the inputs of threads 4-19"),
        (SUBGROUP_SUM, "gfx1100", 32, 1056, "count threads 0-31 twice"),
    ],
    ids=["block of 20", "wave of 32"],
)
def test_wrong_values(body, chip, threads, wrong, message):
    lowered = lowered_by_mlir(body, chip)
    assert run(lowered, chip, threads) == {wrong}
    report = verdict(body, lowered, chip, threads)
    assert report.verdict is Verdict.WRONG and message in report.text


@pytest.mark.parametrize(
    ("body", "chip", "threads"),
    [
        ("%r = gpu.subgroup_reduce add %x uniform cluster(size = 32) : (i32) -> i32", "gfx942", 64),
        ("%r = gpu.subgroup_reduce minui %x uniform : (i32) -> i32", "sm_80", 32),
    ],
)
def test_where_it_is_right(body, chip, threads):
    assert verdict(body, lowered_by_mlir(body, chip), chip, threads).proved


def test_its_first_warp_stores_to_a_slot_that_other_lanes_loaded():
    right, wrong = (
        verdict(BLOCK_SUM, lowered_by_mlir(BLOCK_SUM, "sm_80"), "sm_80", n) for n in (256, 96)
    )
    assert right.verdict is Verdict.UNDECIDED and "races with 'memref.load'" in right.text
    assert wrong.verdict is Verdict.WRONG and "stores 2080 to byte 0" in wrong.text


def test_a_reduction_that_it_leaves():
    body = "%r = gpu.all_reduce add %x {} : (i32) -> i32"
    report = verdict(body, lowered_by_mlir(body, "sm_80"), "sm_80", 32)
    assert report.verdict is Verdict.UNDECIDED and "nothing was lowered" in report.text
