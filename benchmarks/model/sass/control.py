"""Branches, reconvergence and barriers."""

import re

import numpy as np

from benchmarks.model.run import ModelError
from benchmarks.model.sass.listing import INSTRUCTION_BYTES, Instruction
from benchmarks.model.sass.timing import LANES, SPECIAL_REGISTER, TAKEN_BRANCH
from benchmarks.model.sass.warp import ALL_LANES, EXITED, NO_LANES, Arrival, Warp, handles, uniform
from benchmarks.model.words import Lanes, Words


@handles("NOP YIELD MEMBAR ERRBAR CCTL")
def nothing(warp: Warp, ins: Instruction) -> None:
    """These only take their slot and their stall."""


@handles("DEPBAR")
def wait_for_scoreboard(warp: Warp, ins: Instruction) -> None:
    warp.time = max(warp.time, warp.scoreboards[int(ins.operands[0].removeprefix("SB"))])


@handles("EXIT")
def exit_lanes(warp: Warp, ins: Instruction) -> None:
    warp.pcs = np.where(warp.active, EXITED, warp.pcs)
    warp.parked = NO_LANES  # They may have been waiting for these.


@handles("BRA CALL")
def branch(warp: Warp, ins: Instruction) -> None:
    """`BRA.DIV` is taken if the lanes of a mask have diverged, and `BRA.CONV` if they have not."""
    lanes = warp.active
    for predicate in ins.predicates:
        lanes = lanes & warp.predicate(predicate)
    if ins.has("DIV", "CONV"):
        members = warp.mask(ins.values[0]) if len(ins.values) > 1 else ALL_LANES
        lanes = lanes & (_has_diverged(warp, members) == ins.has("DIV"))
    _jump(warp, lanes, warp.labels[re.findall(r"`\((.*)\)", ins.text)[0]])


@handles("RET")
def return_from_call(warp: Warp, ins: Instruction) -> None:
    _jump(warp, warp.active, warp.word(ins.operands[0].split()[0]) // INSTRUCTION_BYTES)


@handles("BSSY")
def open_divergence(warp: Warp, ins: Instruction) -> None:
    """Notes the lanes that will meet again at the `BSYNC` of the same register."""
    warp.registers[ins.operands[0]] = warp.active


@handles("BREAK")
def leave_divergence(warp: Warp, ins: Instruction) -> None:
    leaving = warp.active & warp.predicate((ins.predicates or ["PT"])[0])
    warp.registers[ins.values[0]] = warp.registers[ins.values[0]] & ~leaving
    warp.parked = NO_LANES


@handles("BSYNC")
def close_divergence(warp: Warp, ins: Instruction) -> None:
    _converge(warp, warp.registers[ins.operands[0]])


@handles("WARPSYNC")
def warp_sync(warp: Warp, ins: Instruction) -> None:
    if ins.has("COLLECTIVE"):
        raise ModelError("a diverged warp reached a cross-lane instruction")
    _converge(warp, ALL_LANES if ins.has("ALL") else warp.mask(ins.operands[0]))


@handles("BAR")
def barrier(warp: Warp, ins: Instruction) -> None:
    """`BAR.ARV` does not wait. `BAR.RED` also combines a predicate, which `B2R` then fetches."""
    if (warp.active != warp.live).any():
        raise ModelError("only part of a warp reached a barrier")
    name, *threads = (int(warp.word(operand)[0]) for operand in ins.values)
    join = votes = None
    if ins.has("RED"):
        join = ins.pick({"POPC": np.sum, "OR": np.any, "AND": np.all})
        votes = warp.predicate(ins.predicates[0])[warp.active]
    expected_warps = threads[0] // LANES if threads else None
    warp.arrival = Arrival(name, expected_warps, not ins.has("ARV"), join, votes)


@handles("B2R", latency=SPECIAL_REGISTER)
def barrier_result(warp: Warp, ins: Instruction) -> None:
    warp.put(ins.values[0], uniform(warp.barrier_result))
    for predicate in ins.predicates:
        warp.put(predicate, warp.barrier_result != 0)


def _jump(warp: Warp, lanes: Lanes, target: int | Words) -> None:
    if lanes.any():
        warp.pcs = np.where(lanes, target, warp.pcs)
        warp.time += TAKEN_BRANCH


def _has_diverged(warp: Warp, members: Lanes) -> bool:
    return bool((members & warp.live & ~warp.here).any())


def _converge(warp: Warp, members: Lanes) -> None:
    """Holds the lanes at this instruction until the other members arrive."""
    if _has_diverged(warp, members):
        warp.pcs = np.where(warp.here, warp.pc, warp.pcs)
        warp.parked = warp.parked | warp.here
