"""The instructions that tell a lane where it is, or what other lanes hold."""

import numpy as np

from benchmarks.model.sass import timing
from benchmarks.model.sass.listing import Instruction
from benchmarks.model.sass.warp import LANE, Warp, handles, uniform
from benchmarks.model.words import COMBINERS, UNDEFINED

_ZEROS = ("SRZ", "SR_TID.Y", "SR_TID.Z", "SR_CgaCtaId", "SR_SWINHI")
_SPECIAL_REGISTERS = {
    **dict.fromkeys([*_ZEROS, *(f"SR_CTAID.{axis}" for axis in "XYZ")], uniform(0)),
    "SR_LANEID": LANE,
    "SR_EQMASK": 1 << LANE,
    "SR_LTMASK": (1 << LANE) - 1,
    "SR_LEMASK": (2 << LANE) - 1,
    "SR_GEMASK": -1 << LANE,
    "SR_GTMASK": -2 << LANE,
}


@handles("S2R S2UR CS2R", latency=timing.SPECIAL_REGISTER)
def special_register(warp: Warp, ins: Instruction) -> None:
    result, name = ins.operands
    thread = LANE + timing.LANES * warp.index
    warp.put(result, thread if name == "SR_TID.X" else _SPECIAL_REGISTERS[name])
    if ins.opcode == "CS2R" and not ins.has("32"):
        warp.put(result, uniform(0), 1)


@handles("SHFL", latency=timing.SHUFFLE)
def shuffle(warp: Warp, ins: Instruction) -> None:
    """As PTX's `shfl.sync`. A lane whose source lies outside its segment keeps its own value."""
    in_range, result, source, amount, control = ins.operands
    amount = warp.word(amount) & 31
    segment = warp.word(control) >> 8 & 31
    first = LANE & segment
    limit = first | (warp.word(control) & 31 & ~segment)
    modes = {"BFLY": LANE ^ amount, "DOWN": LANE + amount, "UP": LANE - amount}
    lane = ins.pick(modes | {"IDX": first | (amount & ~segment)})
    valid = lane >= limit if ins.has("UP") else lane <= limit
    lane = np.where(valid, lane, LANE)
    warp.put(result, np.where(warp.active[lane], warp.word(source)[lane], UNDEFINED))
    warp.put(in_range, valid)
    warp.use_port(timing.SHUFFLE_PASSES)


@handles("REDUX", latency=timing.REDUX)
def redux(warp: Warp, ins: Instruction) -> None:
    values = warp.integer(ins.operands[1], not ins.has("S32"))[warp.active]
    warp.put(ins.operands[0], ins.pick(COMBINERS, np.bitwise_and).reduce(values))
    warp.use_port(timing.REDUX_PASSES)


@handles("VOTE VOTEU", "alu")
def vote(warp: Warp, ins: Instruction) -> None:
    votes = warp.predicate(ins.predicates[1])[warp.active]
    for ballot in ins.values:
        warp.put(ballot, (votes << LANE[warp.active]).sum())
    outcomes = {"ALL": votes.all(), "ANY": votes.any(), "EQ": votes.all() == votes.any()}
    warp.put(ins.predicates[0], ins.pick(outcomes))
