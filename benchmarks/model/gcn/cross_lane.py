"""Moves between lanes, other than DPP, which is a way to read an operand."""

import numpy as np

from benchmarks.model.gcn.listing import Instruction
from benchmarks.model.gcn.patterns import LANE, swizzle_sources
from benchmarks.model.gcn.timing import LANES, LDS_MINIMUM_PASSES
from benchmarks.model.gcn.wave import Wave, handles


@handles("v_readlane_b32|v_readfirstlane_b32")
def read_lane(wave: Wave, ins: Instruction) -> None:
    lane = wave.bits(ins.operands[2])[0] % LANES if ins.operands[2:] else wave.active.argmax()
    wave.put(ins.operands[0], wave.bits(ins.operands[1])[lane])


@handles("v_writelane_b32")
def write_lane(wave: Wave, ins: Instruction) -> None:
    wave.active = wave.bits(ins.operands[2]) % LANES == LANE
    wave.put(ins.operands[0], wave.bits(ins.operands[1]))


@handles("ds_bpermute_b32|ds_swizzle_b32")
def permute(wave: Wave, ins: Instruction) -> None:
    """These go through the LDS's crossbar, but not its banks. An inactive lane gives zero."""
    if ins.stem == "swizzle":
        lane = swizzle_sources(ins.options.get("offset", "swizzle(BROADCAST,32,0)"))
    else:
        lane = (wave.bits(ins.operands[1]) + ins.number("offset")) // 4 % LANES
    wave.put(ins.operands[0], np.where(wave.active[lane], wave.bits(ins.operands[-1])[lane], 0))
    wave.pending["lgkmcnt"].append(wave.cu.use_lds(LDS_MINIMUM_PASSES))
