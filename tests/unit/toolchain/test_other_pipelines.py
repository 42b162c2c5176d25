"""Lowered code stays right through MLIR's optimisations and LLVM's instruction selection."""

import re

import ml_dtypes
import numpy as np
import pytest

from support.kernels import (
    all_reduce,
    below,
    count,
    kernel,
    lowered,
    numbers,
    results,
    run,
    subgroup_reduce,
    under,
)
from support.values import Type
from xdsl_gpu_reduce import reading
from xdsl_gpu_reduce.toolchain import run_tool, to_assembly, to_llvm_ir

pytestmark = pytest.mark.needs_mlir

SINK = "--control-flow-sink"
CLEAN_UPS = ("--cse", "--canonicalize", "--mem2reg", "--loop-invariant-code-motion")


def instructions(module, chip, lanes=None):
    assembly = to_assembly(to_llvm_ir(str(module), chip), chip, lanes)
    return re.findall(r"^\t([a-z].*)$", assembly, flags=re.M)


def used_under_a_branch(reduction):
    return reduction + under(below(3), "%inner = arith.addi %sum, %sum : i32")


SUNK = [
    (subgroup_reduce(result="%sum", cluster=(16, 1)), 64),
    (subgroup_reduce(result="%sum", cluster=(8, 2)), None),
    (all_reduce(result="%sum"), 256),
    (all_reduce(result="%sum"), None),
    (all_reduce("compose", Type("i32"), result="%sum"), 32),
]


@pytest.mark.parametrize("chip", ["generic", "sm_75", "gfx942", "gfx1100"])
@pytest.mark.parametrize("passes", [(SINK,), (*CLEAN_UPS, SINK)], ids=["sink", "all"])
def test_no_exchange_sinks_under_the_branch_that_uses_it(chip, passes):
    texts = [kernel(used_under_a_branch(reduction), block=block) for reduction, block in SUNK]
    together = "\n// -----\n".join(str(lowered(text, chip)) for text in texts)
    after = run_tool("mlir-opt", "--split-input-file", *passes, stdin=together).split("// -----")
    machine = "sm_75" if chip == "generic" else chip
    for text, optimised, (_, block) in zip(texts, after, SUNK, strict=True):
        values = numbers(block or 128)
        expected = results(reading.parse(text), values, machine)
        assert (results(reading.parse(optimised), values, machine) == expected).all()


@pytest.mark.parametrize(("chip", "machine"), [("generic", "sm_75"), ("gfx942", "gfx942")])
def test_a_pin_costs_no_instruction(chip, machine):
    module = lowered(kernel(used_under_a_branch(SUNK[0][0]), block=64), chip)
    pinned = instructions(module, machine)
    (pin,) = (op for op in module.walk() if op.name == "vector.store")
    pin.detach()
    pin.erase()
    assert instructions(module, machine) == pinned


def test_a_result_that_is_only_stored_needs_no_pin():
    module = lowered(kernel(subgroup_reduce(cluster=(16, 1)), block=64), "gfx942")
    assert count(module, "memref.alloca") == 0


@pytest.mark.parametrize("reduction", [subgroup_reduce, all_reduce])
def test_gfx7_rounds_each_f16_sum_before_it_is_used(reduction):
    square = "%y = arith.mulf %x, %x : f16\n"
    text = kernel(square + reduction(type="f16", operand="%y"), "f16", 4)
    unrounded, sums = set(), 0
    for line in instructions(lowered(text, "gfx700"), "gfx700"):
        name, target, *sources = [*re.split(r"[ ,]+", line), ""]
        if name.startswith("v_add_f32"):
            sums += 1
            assert not unrounded & set(sources), line
        is_exact = name.startswith(("v_add_f32", "v_mul_f32"))
        unrounded = unrounded | {target} if is_exact else unrounded - {target}
    assert sums >= 2
    values = np.array([2048, 1, 1, 0], np.float16)
    assert set(run(kernel(reduction(type="f16"), "f16", 4), values, "gfx700")) in ({2048}, {2050})


@pytest.mark.parametrize("kind", ["add", "mul"])
def test_gfx7_rounds_bf16_to_nearest(kind):
    bits = np.random.default_rng(0).integers(0, 1 << 16, 1024, dtype=np.uint16)
    bits[1:512:2] = bits[:512:2] ^ bits[1:512:2] & 0x81FF  # Close enough to round, and to tie.
    bits[:8] = 0x7F7F, 0x7F7F, 0x7F80, 0xFF80, 0x8000, 0x8000, 0xFFFF, 0x3F80
    values = bits.view(ml_dtypes.bfloat16)
    module = lowered(kernel(subgroup_reduce(kind, "bf16", cluster=(2, 1)), "bf16", 1024), "gfx700")
    assert not re.search(r"arith.(addf|mulf|truncf).*bf16", str(module))
    with np.errstate(all="ignore"):
        expected = {"add": np.add, "mul": np.multiply}[kind](values[::2], values[1::2]).repeat(2)
        got, is_nan = results(module, values, "gfx700"), np.isnan(expected)
        assert (np.isnan(got) == is_nan).all()
    assert (got.view(np.uint16) == expected.view(np.uint16))[~is_nan].all()
    assert any("0x7fff" in line for line in instructions(module, "gfx700"))


NARROWED = (
    "%wide = arith.extf %x : {t} to f32\n"
    + subgroup_reduce("mul", "f32", "%wide", "%product", cluster=(4, 1))
    + "%r = arith.truncf %product : f32 to {t}"
)


@pytest.mark.parametrize(
    ("chip", "type", "body"),
    [
        ("gfx1250", "bf16", subgroup_reduce("mul", "bf16", cluster=(4, 1))),
        ("gfx1250", "bf16", all_reduce("mul", "bf16")),
        ("gfx1250", "bf16", NARROWED.format(t="bf16")),
        ("gfx942", "f16", NARROWED.format(t="f16")),
    ],
    ids=["subgroup", "workgroup", "truncated to bf16", "truncated to f16"],
)
def test_a_product_keeps_the_sign_of_zero(chip, type, body):
    module = lowered(kernel(body, type, 128), chip)
    assert not [line for line in instructions(module, chip) if "_mix" in line]
    values = np.ones(128, ml_dtypes.bfloat16 if type == "bf16" else np.float16)
    values[:2] = -1, 0
    assert results(module, values, chip).view(np.uint16)[0] == 0x8000


@pytest.mark.parametrize("type", ["vector<5xi7>", "vector<2xi24>"])
def test_an_odd_vector_lives_across_our_branch(type):
    """With an unknown block size, a reduction branches on whether its subgroup is full."""
    first = subgroup_reduce("add", type, "%x", "%a")
    second = subgroup_reduce("xor", type, "%a", "%b")
    body = f"{first}{second}%c = arith.addi %a, %b : {type}\n%r = arith.addi %c, %x : {type}"
    module = lowered(kernel(body, type), "gfx942")
    assert count(module, "scf.if") == 2
    assert instructions(module, "gfx942")
    values = np.arange(70 * int(type[7]), dtype=np.int8 if "i7" in type else np.int32) % 50
    values = values.reshape(70, -1)
    expected = results(reading.parse(kernel(body, type)), values, "gfx942")
    assert (results(module, values, "gfx942") == expected).all()
