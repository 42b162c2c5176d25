"""Lowering changes no result of a generated kernel. `GENERATED_KERNELS=20000` runs more."""

import os

from hypothesis import HealthCheck, given, note, seed, settings
from hypothesis import strategies as st

from support.generator import generate
from support.values import assert_same_bits
from xdsl_gpu_reduce import passes, reading, simulator
from xdsl_gpu_reduce.ir import verification

EXAMPLES = int(os.environ.get("GENERATED_KERNELS", "250"))
ORDERS = ["plain"] * 3 + ["through text"] * 2 + ["to-subgroup", "subgroup first", "break down"]


def results(module, case):
    arguments = case.arguments()
    machine = {"chip": case.chip, "subgroup_size": case.subgroup_size}
    simulator.launch(module, "kernel", arguments, block=case.block, **machine)
    return arguments[1::2]


def assert_lowering_keeps_results(case, order):
    module = reading.parse(case.text)
    right = results(module, case)
    if order == "to-subgroup":
        passes.LowerGpuAllReducePass(**case.options, to_subgroup=True).apply(None, module)
    elif order == "subgroup first":
        passes.LowerGpuSubgroupReducePass(**case.options).apply(None, module)
    elif order == "break down":
        passes.BreakDownGpuSubgroupReducePass().apply(None, module)
    passes.lower(module, **case.options)
    verification.verify(module)
    if order == "through text":
        module = reading.parse(str(module))
    assert not any(op.name.endswith("_reduce") for op in module.walk())
    for got, expected in zip(results(module, case), right, strict=True):
        assert_same_bits(got, expected)


@seed(int(os.environ.get("GENERATED_SEED", "0")))
@settings(max_examples=EXAMPLES, deadline=None, database=None, suppress_health_check=[*HealthCheck])
@given(st.randoms(use_true_random=True))
def test_lowering_keeps_results(random):
    case = generate(random)
    order = random.choice(ORDERS)
    note(f"{case.chip} {case.subgroup_size} {case.block} {case.options} {order}\n{case.text}")
    assert_lowering_keeps_results(case, order)
