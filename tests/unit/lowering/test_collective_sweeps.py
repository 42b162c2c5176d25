"""The lowered `collective` ops, against results computed without the simulator."""

import numpy as np
import pytest

from support import collectives
from support.collectives import Case, by_kind, extreme, random_case
from support.kernels import MACHINES, kernel, lowered, on_each_vendor, on_every_row, run
from support.values import Type, assert_same_bits

I32, F32 = Type("i32"), Type("f32")
NOISE = np.random.default_rng(0).integers(1 << 32, size=1024, dtype=np.uint32)
COMMON = [
    ("scan", by_kind("add", I32)),
    ("exclusive", by_kind("add", F32)),
    ("exclusive", collectives.recurrence(I32)),
    ("arg_reduce", extreme("maxnumf", F32, I32)),
    ("reduce", collectives.trapping(commutative=True)),
    ("reduce", collectives.recurrence(I32)),
]


def assert_lowered_right(case, blocks, chip, lanes, known=False, tune=None, seed=0):
    """With `known`, there is one block, and the compiler is told its size."""
    module = lowered(case.text(blocks[0] if known else None), chip, lanes, tune=tune)
    assert not any(op.name.startswith("collective.") for op in module.walk())
    case.assert_right(module, np.random.default_rng(seed), blocks, chip, lanes)


@on_every_row
def test_every_chip(chip, lanes):
    for number, (op, combiner) in enumerate(COMMON, MACHINES.index((chip, lanes))):
        case = Case(op, combiner, "subgroup" if number % 3 == 0 else "workgroup")
        assert_lowered_right(case, [256 + number % 2 * 7], chip, lanes, known=True)


@pytest.mark.parametrize(("chip", "lanes"), [("generic", 8), ("sm_90", 32), ("gfx942", 64)])
@pytest.mark.parametrize(("op", "combiner"), COMMON, ids=str)
def test_block_sizes_unknown_to_the_compiler(chip, lanes, op, combiner):
    blocks = [1, 2, 3, 17, 31, 32, 33, 63, 64, 65, 97, (5, 7, 6), 513, 1023, 1024]
    assert_lowered_right(Case(op, combiner), blocks, chip, lanes)


@pytest.mark.parametrize(("chip", "lanes"), [("sm_80", 32), ("gfx942", 64)])
@pytest.mark.parametrize("kind", ["add", "xor", "maxsi"])
def test_a_scan_in_place_whose_last_share_is_partly_unwritten(chip, lanes, kind):
    for op, size in ("scan", 99), ("exclusive", 395), ("scan", 1023):
        case = Case(op, by_kind(kind, I32))
        assert_lowered_right(case, [size], chip, lanes, known=True, tune="throughput")


@pytest.mark.parametrize(("chip", "lanes"), [("sm_90", 32), ("gfx942", 64), ("gfx1100", 32)])
def test_every_cluster_of_a_scan(chip, lanes):
    powers = [1 << n for n in range(lanes.bit_length())]
    clusters = [(size, stride) for size in powers for stride in powers if size * stride <= lanes]
    for number, cluster in enumerate(clusters):
        op, combiner = COMMON[number % 3]
        case, known = Case(op, combiner, "subgroup", cluster), number % 2 == 0
        assert_lowered_right(case, [2 * lanes - 3 * (not known)], chip, lanes, known)


@pytest.mark.parametrize("seed", range(120))
def test_random_kinds_types_blocks_and_control_flow(seed):
    rng = np.random.default_rng(seed)
    chip, lanes = MACHINES[rng.integers(len(MACHINES))]
    case = random_case(rng, lanes, has_active_mask=chip != "generic")
    known, tune = rng.random() < 0.6, (None, "latency", "throughput")[rng.integers(3)]
    blocks = [collectives.random_block(rng, lanes) for _ in range(2)]
    assert_lowered_right(case, blocks[:1] * 2 if known else blocks, chip, lanes, known, tune, seed)


@on_each_vendor
@pytest.mark.parametrize("block", [256, 77, None])
def test_a_count_of_flags_and_its_total(chip, block):
    body = """%odd = arith.trunci %x : i32 to i1
        %flag = arith.extui %odd : i1 to i32
        %before = collective.scan workgroup add %flag exclusive(%x) : i32
        %total = gpu.all_reduce add %flag {} : (i32) -> i32
        %product = arith.muli %total, %x : i32
        %r = arith.xori %before, %product : i32"""
    values = NOISE[: block or 333]
    flags = values % 2
    before = values + flags.cumsum(dtype=np.uint32) - flags
    right = before ^ flags.sum(dtype=np.uint32) * values
    assert_same_bits(run(kernel(body, block=block), values, chip), right)


@on_each_vendor
def test_values_of_type_index(chip):
    body = """%best, %at = collective.arg_reduce workgroup maxui %x, %t : i32, index
        %sum = collective.scan subgroup add %at cluster(size = 4) : index
        %r = arith.index_cast %sum : index to i32"""
    right = NOISE[:100].argmax() * (np.arange(100) % 4 + 1)
    assert_same_bits(run(kernel(body), NOISE[:100], chip), right)


@on_each_vendor
@pytest.mark.parametrize("block", [256, 77, None])
def test_all_get_the_same_bits_from_a_body_that_commutes_up_to_rounding(chip, block):
    body = """%one = arith.constant 1.0 : f32
        %r, %count = collective.reduce workgroup commutative %x, %one : f32, f32 {
        ^bb0(%m1: f32, %n1: f32, %m2: f32, %n2: f32):
          %both = arith.addf %n1, %n2 : f32
          %weight = arith.divf %n2, %both : f32
          %delta = arith.subf %m2, %m1 : f32
          %m = math.fma %delta, %weight, %m1 : f32
          gpu.yield %m, %both : f32, f32
        }"""
    values = np.random.default_rng(0).normal(size=block or 333).astype(np.float32)
    [mean] = set(run(kernel(body, "f32", block), values, chip))
    assert mean == pytest.approx(values.mean(), abs=1e-6)
