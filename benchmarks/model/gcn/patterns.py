"""Which lane each lane reads under DPP and `ds_swizzle`."""

import functools
import re

import numpy as np

from benchmarks.model.gcn.timing import LANES
from benchmarks.model.words import Lanes, Words

LANE = np.arange(LANES, dtype=np.int64)
ROW = 16

DPP = {
    "quad_perm": lambda *order: ((LANE & ~3) | np.array(order)[LANE & 3], True),
    "row_shl": lambda n: (LANE + n, LANE % ROW + n < ROW),
    "row_shr": lambda n: (LANE - n, n <= LANE % ROW),
    "row_ror": lambda n: ((LANE & -ROW) | (LANE - n) % ROW, True),
    "wave_shl": lambda n: (LANE + n, LANE + n < LANES),
    "wave_shr": lambda n: (LANE - n, LANE - n >= 0),
    "wave_rol": lambda n: (LANE + n, True),
    "wave_ror": lambda n: (LANE - n, True),
    "row_mirror": lambda: (LANE ^ 15, True),
    "row_half_mirror": lambda: (LANE ^ 7, True),
    "row_bcast": lambda n: ((LANE & ~n) - 1, LANE - n > 0),
    "row_newbcast": lambda n: ((LANE & -ROW) | n, True),
}
_SWIZZLES = {
    "QUAD_PERM": lambda *order: DPP["quad_perm"](*order)[0],
    "SWAP": lambda n: LANE ^ n,
    "REVERSE": lambda n: LANE ^ (n - 1),
    "BROADCAST": lambda n, lane: (LANE & -n) | lane,
}


@functools.cache
def dpp_sources(control: str, numbers: str) -> tuple[Words, Lanes | bool]:
    """The lane that each lane reads, and whether that is in range."""
    lane, in_range = DPP[control](*map(int, re.findall(r"\d+", numbers)))
    return lane % LANES, in_range


def swizzle_sources(pattern: str) -> Words:
    """From the assembler's `swizzle(MODE,...)`."""
    mode, *given = pattern.removeprefix("swizzle(").removesuffix(")").split(",")
    if mode != "BITMASK_PERM":
        return _SWIZZLES[mode](*map(int, given))
    # A letter for each of the low five bits of the lane: clear, set, preserve or invert.
    lane = LANE & 32
    for k, letter in enumerate(reversed(given[0].strip('"'))):
        lane |= {"0": 0, "1": -1, "p": LANE, "i": ~LANE}[letter] & (1 << k)
    return lane
