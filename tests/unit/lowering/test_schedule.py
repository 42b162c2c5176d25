"""Schedules are data, so they can be run on sets of lane numbers, with no IR."""

from collections import Counter

import pytest
from xdsl.dialects.builtin import f32

from support.kernels import on_every_row
from xdsl_gpu_reduce.lowering.backends import backend_for
from xdsl_gpu_reduce.lowering.plan.costs import Work
from xdsl_gpu_reduce.lowering.plan.kinds import ArithKind
from xdsl_gpu_reduce.lowering.plan.schedule import Goal, Group, best_schedule
from xdsl_gpu_reduce.targets import resolve_target


def planned(chip, lanes, bits, count=1, goal=Goal.EVERY_VALUE):
    backend = backend_for(resolve_target(None, chip, lanes))
    work = Work(ArithKind("addf"), f32, count)
    return best_schedule(backend, work, Group(bits, lanes, lanes), goal)


@on_every_row
@pytest.mark.parametrize("bits", [0b1, 0b110, 0b11000, 0b111111])
def test_each_lane_gets_each_input_of_its_cluster_once(chip, lanes, bits):
    bits &= lanes - 1
    if (schedule := planned(chip, lanes, bits)) is None:
        assert bits & 32  # Some chips cannot move a different value for each lane that far.
        return
    held = [Counter([lane]) for lane in range(lanes)]
    for step in schedule.steps:
        held = [held[lane] + held[step.move.source(lane)] for lane in range(lanes)]
    for move in schedule.gather:
        held = [held[move.source(lane)] for lane in range(lanes)]
    for lane in range(lanes):
        assert held[lane] == Counter(n for n in range(lanes) if not (n ^ lane) & ~bits)


def test_many_values_take_a_reduce_scatter():
    schedule = planned("sm_80", 32, 31, count=8, goal=Goal.OWN_VALUES)
    assert schedule.scattered.bit_count() == 3
