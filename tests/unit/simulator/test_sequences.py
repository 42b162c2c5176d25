"""The wave reductions of rocPRIM, Mesa's ACO and LLVM leave the total where they should.

Each step is `v = v + move(v)`. Lane `i` starts with bit `i`, so a sum shows who is in it.
"""

import numpy as np
import pytest

from support.simulated import kernel
from xdsl_gpu_reduce.reading import parse
from xdsl_gpu_reduce.simulator import Fault, Launcher, Problem

SWIZZLE_BOTH_WORDS = """func.func @swizzle(%v: i64, %pattern: i32) -> i64 {
      %words = llvm.bitcast %v : i64 to vector<2xi32>
      %low = vector.extract %words[0] : i32 from vector<2xi32>
      %high = vector.extract %words[1] : i32 from vector<2xi32>
      %new_low = rocdl.ds_swizzle %low, %pattern : (i32, i32) -> i32
      %new_high = rocdl.ds_swizzle %high, %pattern : (i32, i32) -> i32
      %new = vector.from_elements %new_low, %new_high : vector<2xi32>
      %r = llvm.bitcast %new : vector<2xi32> to i64
      return %r : i64
    }"""


def dpp(code, rows=15, old="%zero"):
    return f"rocdl.update.dpp {old}, %v with {code}, {rows}, 15, false : i64"


def swizzle(keep, put, flip):
    return f"amdgpu.swizzle_bitmode %v {keep} {put} {flip} : i64"


def quad_swizzle(selectors):
    return f"func.call @swizzle(%v, %i{0x8000 + selectors}) : (i64, i32) -> i64"


def permlanex16(selector):
    return f"rocdl.permlanex16 %zero, %v, %i{selector}, %i{selector}, false, false : i64, i32"


def readlane(lane):
    return f"rocdl.readlane %v, %i{lane} : (i64, i32) -> i64"


def into_rows(rows, move):
    return move, dpp(0b11100100, rows)


XOR_1, XOR_2, BCAST_15, BCAST_31 = 0b10110001, 0b01001110, 0x142, 0x143
QUADS = [dpp(XOR_1), dpp(XOR_2)]
ROW = [*QUADS, dpp(0x141), dpp(0x140)]
ROTATIONS = [*QUADS, dpp(0x124), dpp(0x128)]
SHIFTS = [dpp(0x110 + n) for n in (1, 2, 4, 8)]
XMASKS = [dpp(0x160 + n) for n in (1, 2, 4, 8)]
BROADCASTS = [dpp(BCAST_15, 0xA), dpp(BCAST_31, 0xC)]
PERMLANE64 = 'llvm.call_intrinsic "llvm.amdgcn.permlane64"(%v) : (i64) -> i64'


def results(steps, chip, lanes, given=None, end=""):
    """What each lane ends with, or None if that is undefined. A tuple is moves in a row."""
    lines, total = ["%zero = arith.constant 0 : i64"], "%x"
    for n, step in enumerate(steps):
        moved = total
        for k, move in enumerate([step] if isinstance(step, str) else step):
            lines.append(f"%moved{n}x{k} = {move.replace('%v', moved)}")
            moved = f"%moved{n}x{k}"
        lines.append(f"%sum{n} = arith.addi {total}, {moved} : i64")
        total = f"%sum{n}"
    lines.append(end.replace("%v", total))
    lines.append(f"""%asked = arith.cmpi eq, %t, %lane : index
        scf.if %asked {{ memref.store {"%end" if end else total}, %out[%c0] : memref<?xi64> }}""")
    options = {"arguments": ", %lane: index", "before": SWIZZLE_BOTH_WORDS, "stores": False}
    text = kernel("\n".join(lines), "i64", **options)
    launcher = Launcher(parse(text), chip=chip, subgroup_size=lanes)
    given, out = np.uint64(given or [1 << i for i in range(lanes)]), np.zeros(1, np.uint64)

    def result(lane):
        try:
            launcher([given, out, lane], block=lanes)
        except Fault as fault:
            assert fault.problem is Problem.UNDEFINED
            return None
        return int(out[0])

    return [result(lane) for lane in range(lanes)]


SCAN_32 = [*SHIFTS, into_rows(0xA, permlanex16("_1"))]
SWIZZLES = [quad_swizzle(XOR_1), quad_swizzle(XOR_2), *(swizzle(31, 0, n) for n in (4, 8, 16))]
# The chip, the wave size, the steps, and the first of the lanes that get the total.
SEQUENCES = {
    "rocPRIM gfx9": ("gfx942", 64, [*ROTATIONS, dpp(BCAST_15), dpp(BCAST_31)], 48),
    "rocPRIM gfx10": ("gfx1030", 32, [*ROTATIONS, swizzle(0, 15, 0)], 16),
    "ACO gfx7": ("gfx700", 64, [*SWIZZLES, readlane(0)], 32),
    "ACO gfx8": ("gfx803", 64, ROW + BROADCASTS, 48),
    "ACO gfx9": ("gfx942", 64, ROW + BROADCASTS, 48),
    "ACO gfx10, 32": ("gfx1030", 32, [*ROW, permlanex16(0)], 0),
    "ACO gfx10, 64": ("gfx1030", 64, [*ROW, permlanex16(0), readlane(0)], 32),
    "LLVM scan gfx9": ("gfx942", 64, SHIFTS + BROADCASTS, 63),
    "LLVM scan gfx10, 32": ("gfx1030", 32, SCAN_32, 31),
    "LLVM scan gfx10, 64": ("gfx1030", 64, [*SCAN_32, into_rows(0xC, readlane(31))], 63),
    "LLVM reduce gfx10, 32": ("gfx1030", 32, [*XMASKS, permlanex16(0)], 0),
    "LLVM reduce gfx11, 64": ("gfx1100", 64, [*XMASKS, permlanex16(0), PERMLANE64], 0),
    "MLIR gfx9": ("gfx942", 64, [*ROW, dpp(BCAST_15, 0xA, "%v"), dpp(BCAST_31, old="%v")], 48),
}


@pytest.mark.parametrize("name", SEQUENCES)
def test_the_total_is_in_just_these_lanes(name):
    chip, lanes, steps, first = SEQUENCES[name]
    got = results(steps, chip, lanes)
    assert [i for i in range(lanes) if got[i] == (1 << lanes) - 1] == list(range(first, lanes))
    if "scan" in name:
        assert got == [(2 << i) - 1 for i in range(lanes)]


@pytest.mark.parametrize("name", ["rocPRIM gfx9", "rocPRIM gfx10", "MLIR gfx9"])
def test_all_read_the_last_lane_though_others_may_be_undefined(name):
    chip, lanes, steps, _ = SEQUENCES[name]
    assert (None in results(steps, chip, lanes)) == (chip == "gfx942")
    got = results(steps, chip, lanes, end=f"%end = {readlane(lanes - 1)}")
    assert got == [(1 << lanes) - 1] * lanes


def test_llvm_joins_the_halves_of_a_gfx10_wave_with_two_readlanes():
    end = f"%low = {readlane(0)}\n%high = {readlane(32)}\n%end = arith.addi %low, %high : i64"
    assert results([*XMASKS, permlanex16(0)], "gfx1030", 64, end=end) == [(1 << 64) - 1] * 64


@pytest.mark.parametrize("count", range(1, 6))
def test_aco_clusters(count):
    size, steps = 1 << count, [*ROW, swizzle(31, 0, 16)][:count]
    assert results(steps, "gfx942", 64) == [(1 << size) - 1 << (i & -size) for i in range(64)]


def test_aco_row_by_row():
    rows = [[136, 392, 648, 904], [136, 528, 648, 1552], [136, 528, 1176, 2080]]
    for count, right in enumerate(rows):
        got = results(ROW + BROADCASTS[:count], "gfx942", 64, list(range(1, 65)))
        assert got == [total for total in right for _ in range(16)]
