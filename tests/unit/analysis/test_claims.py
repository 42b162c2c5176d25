"""All that the analyses claim about a generated kernel holds when it runs."""

from collections import Counter
from random import Random

import numpy as np
import pytest
from xdsl.dialects.builtin import IntegerAttr, i32
from xdsl.rewriter import InsertPoint, Rewriter

from support.generator import generate
from xdsl_gpu_reduce import launch
from xdsl_gpu_reduce.analysis.call_graph import CallGraph
from xdsl_gpu_reduce.analysis.convergence import Convergence
from xdsl_gpu_reduce.analysis.rules import Uniformity
from xdsl_gpu_reduce.dialects import gpu
from xdsl_gpu_reduce.errors import place
from xdsl_gpu_reduce.ir.ops import Is, op_is
from xdsl_gpu_reduce.overlay.unknown import unknown_op
from xdsl_gpu_reduce.reading.direct import read_directly
from xdsl_gpu_reduce.simulator.execution.decoder import handles
from xdsl_gpu_reduce.simulator.values.value import Value

CHECKED = Counter()


@handles("claim.uniform")
def _claim(op, decoder):
    """The operand is the same in each group of threads. With none, all of a group come, or none."""
    level = Uniformity(op.attributes["level"].value.data)

    def check(m, *operands):
        group = m.lane_count if level is Uniformity.BLOCK else m.subgroup_size
        active, exists = (np.broadcast_to(x[0, :, 0], m.lane_count) for x in (m.active, m.exists))
        active, exists = active.reshape(-1, group), exists.reshape(-1, group)
        CHECKED[level, bool(operands)] += 1
        if not operands:
            is_whole = (active == exists).all(axis=1) | ~active.any(axis=1)
            assert is_whole.all(), f"only some threads reach {place(op)}"
        elif isinstance(value := operands[0], Value) and value.bits.shape[1] > 1:
            bits = value.bits[0].reshape(len(active), group, -1)
            first = bits[np.arange(len(active)), active.argmax(axis=1)]
            assert (bits == first[:, None])[active].all(), (
                f"{op.operands[0]} differs at {place(op)}"
            )

    return check


def claims(module, lanes):
    """For each block and each value, what is claimed, and the op before which to check it."""
    convergence = Convergence(CallGraph(module), lambda _: lanes)

    def visit(region, uniformity):
        for block in region.blocks:
            for level in (Uniformity.BLOCK, Uniformity.SUBGROUP):
                if convergence.reach(block.last_op, level).converges:
                    yield block.last_op, level, ()
            for value in (*block.args, *(result for op in block.ops for result in op.results)):
                # A value must still be uniform where it is used, as behind a divergent loop.
                if (level := uniformity.of(value)) < Uniformity.DIVERGENT:
                    users = {
                        use.operation for use in value.uses if use.operation.parent is not block
                    }
                    is_constant = value.owner is not block and not value.owner.operands
                    for op in () if is_constant else (block.last_op, *users):
                        yield op, level, (value,)
            for op in block.ops:
                for inner in () if isinstance(op, gpu.ReduceOp) else op.regions:
                    yield from visit(inner, uniformity)

    for function in module.walk():
        if op_is(function, Is.FUNCTION):
            yield from visit(function.regions[0], convergence.uniformity(function))


def run_with_claims(text, arguments, lanes, **machine):
    module = read_directly(text, "<generated>")
    for op, level, operands in list(claims(module, lanes)):
        attributes = {"level": IntegerAttr(int(level), i32)}
        claim = unknown_op("claim.uniform").create(operands=operands, attributes=attributes)
        claim.location = op.location
        Rewriter.insert_op(claim, InsertPoint.before(op))
    launch(module, "kernel", arguments, subgroup_size=lanes, **machine)


@pytest.mark.parametrize("seed", range(40))
def test_what_is_called_uniform_is(seed):
    case = generate(Random(seed), elements=("i32", "i8"))
    CHECKED.clear()
    # A promise would answer for the analysis.
    text = case.text.replace(" uniform", "")
    run_with_claims(text, case.arguments(), case.subgroup_size, block=case.block, chip=case.chip)
    assert CHECKED[Uniformity.BLOCK, True] and CHECKED[Uniformity.BLOCK, False]


def test_a_false_claim_is_noticed(monkeypatch):
    monkeypatch.setattr("xdsl_gpu_reduce.analysis.rules.Rules.thread_id", lambda *_: 0)
    case = next(c for c in map(generate, map(Random, range(9))) if c.block[0] > 1)
    with pytest.raises(AssertionError, match=r"differs|only some threads"):
        run_with_claims(
            case.text, case.arguments(), case.subgroup_size, block=case.block, chip=case.chip
        )
