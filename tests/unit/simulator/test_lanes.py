"""Each cross-lane instruction, against the vendors' manuals. Lane `i` starts with `i + 1`."""

import pytest

from support.simulated import below, fault, run
from xdsl_gpu_reduce.simulator import Problem

OLD = -1


def reading(source, lanes=64):
    """What each lane has after reading `source(lane)`; None keeps the old value."""
    return [OLD if source(i) is None else source(i) + 1 for i in range(lanes)]


DPP = {
    "quad_perm([2 : i32, 0 : i32, 3 : i32, 3 : i32])": (
        0xF2,
        lambda i: i & ~3 | (2, 0, 3, 3)[i % 4],
    ),
    "row_shl(3 : i32)": (0x103, lambda i: i + 3 if i % 16 < 13 else None),
    "row_shr(5 : i32)": (0x115, lambda i: i - 5 if i % 16 >= 5 else None),
    "row_ror(3 : i32)": (0x123, lambda i: i - 3 if i % 16 >= 3 else i + 13),
    "wave_shl": (0x130, lambda i: i + 1 if i < 63 else None),
    "wave_rol": (0x134, lambda i: (i + 1) % 64),
    "wave_shr": (0x138, lambda i: i - 1 if i else None),
    "wave_ror": (0x13C, lambda i: (i - 1) % 64),
    "row_mirror": (0x140, lambda i: i // 16 * 16 + 15 - i % 16),
    "row_half_mirror": (0x141, lambda i: i // 8 * 8 + 7 - i % 8),
}


def update_dpp(code, rows=15, banks=15, bound=False):
    return (
        f"%r = rocdl.update.dpp %i_1, %x with {code}, {rows}, {banks}, {str(bound).lower()} : i32"
    )


@pytest.mark.parametrize("control", DPP)
def test_dpp_controls(control):
    code, source = DPP[control]
    right = reading(source)
    assert run(f"%r = amdgpu.dpp %i_1 %x {control} : i32", 64, "gfx942") == right
    assert run(update_dpp(code), 64, "gfx942") == right
    assert run(update_dpp(code, bound=True), 64, "gfx942") == [max(n, 0) for n in right]


def test_dpp_share_and_xmask():
    assert run(update_dpp(0x155), 32, "gfx1100") == [6] * 16 + [22] * 16
    assert run(update_dpp(0x169), 32, "gfx1100") == reading(lambda i: i ^ 9, 32)


def test_dpp_broadcasts():
    assert run(update_dpp(0x142, 0xE), 64, "gfx942")[::16] == [OLD, 16, 32, 48]
    assert run(update_dpp(0x143, 0xC), 64, "gfx942")[::16] == [OLD, OLD, 32, 32]
    for code in (0x142, 0x143):
        assert "disputed" in str(fault(update_dpp(code), 64, "gfx942"))


def test_dpp_masks_gate_writes_only():
    right = reading(lambda i: i ^ 15 if i // 16 in (0, 2) and i % 16 < 4 else None)
    assert run(update_dpp(0x140, 0b0101, 0b0001, bound=True), 64, "gfx942") == right


def test_dpp_from_a_dead_lane():
    assert run(update_dpp(0x101), 3, "gfx1100") == [2, 3, OLD]
    assert run(update_dpp(0x101, bound=True), 3, "gfx942") == [2, 3, 0]
    assert run(update_dpp(0x101).replace("%i_1", "%i0"), 3, "gfx942") == [2, 3, 0]
    found = fault(update_dpp(0x101), 3, "gfx942")
    assert (found.problem, found.thread) == (Problem.UNDEFINED, 2)


PERMLANE64 = '%r = llvm.call_intrinsic "llvm.amdgcn.permlane64"(%x) : (i32) -> i32'
BPERMUTE = "%at = arith.muli %x, %i4 : i32\n%r = rocdl.ds_bpermute %at, %x : (i32, i32) -> i32"


def permlanex16(low, high):
    return f"%r = rocdl.permlanex16 %i_1, %x, %i{low}, %i{high}, false, false : i32, i32"


def swizzle(pattern):
    return f"%r = rocdl.ds_swizzle %x, %i{pattern} : (i32, i32) -> i32"


@pytest.mark.parametrize(
    ("chip", "body", "source"),
    [
        ("gfx1100", permlanex16(0x76543210, 0xFEDCBA98), lambda i: i ^ 16),
        ("gfx1100", permlanex16(0, 0), lambda i: i & 48 ^ 16),
        ("gfx1100", permlanex16("_1", "_1"), lambda i: i ^ 16 | 15),
        ("gfx1100", PERMLANE64, lambda i: i ^ 32),
        ("gfx950", "%r = amdgpu.permlane_swap %x 16 : i32", lambda i: i ^ 16),
        ("gfx950", "%r = amdgpu.permlane_swap %x 32 : i32", lambda i: i ^ 32),
        ("gfx942", "%r = rocdl.readlane %x, %i69 : (i32, i32) -> i32", lambda i: 5),
        ("gfx942", "%r = rocdl.readfirstlane %x : i32", lambda i: 0),
        ("gfx700", "%r = amdgpu.swizzle_bitmode %x 24 1 4 : i32", lambda i: i & 56 | 5),
        ("gfx700", swizzle(31 + (16 << 10)), lambda i: i ^ 16),
        ("gfx700", swizzle(0x8000 + 0b00011011), lambda i: i ^ 3),
        ("gfx942", BPERMUTE, lambda i: (i + 1) % 64),
        ("gfx1100", BPERMUTE, lambda i: i & 32 | (i + 1) % 32),
        ("gfx1201", BPERMUTE, lambda i: (i + 1) % 64),
    ],
)
def test_amd_moves_in_a_wave_of_64(chip, body, source):
    assert run(body, 64, chip, subgroup_size=64) == reading(source)


@pytest.mark.parametrize("distance", [16, 32])
def test_swaps_give_a_pair(distance):
    pair = f"""%old = arith.subi %i0, %x : i32
        %pair = rocdl.permlane{distance}.swap %old, %x, false, false
            : (i32, i32) -> !llvm.struct<(i32, i32)>
        %r = llvm.extractvalue %pair[{{}}] : !llvm.struct<(i32, i32)>"""
    first, second = (run(pair.format(n), 64, "gfx950") for n in (0, 1))
    assert first == [i - distance + 1 if i & distance else -(i + 1) for i in range(64)]
    assert second == [i + 1 if i & distance else -(i + distance + 1) for i in range(64)]


def test_amd_memory_pipe_reads_zero_from_a_dead_lane():
    assert run(BPERMUTE, 3, "gfx942") == [2, 3, 0]
    assert run(swizzle(31 + (1 << 10)), 3, "gfx942") == [2, 1, 0]


@pytest.mark.parametrize(
    ("chip", "body", "reason"),
    [
        ("gfx942", "%r = rocdl.readlane %x, %i40 : (i32, i32) -> i32", "lane 40, a dead lane"),
        ("gfx942", "%l = arith.andi %x, %i1 : i32\n"
         "%r = rocdl.readlane %x, %l : (i32, i32) -> i32", "must be uniform"),
        ("gfx950", "%r = amdgpu.permlane_swap %x 32 : i32", "lane 32, a dead lane"),
        ("gfx1100", PERMLANE64, "writes nothing"),
    ],
)  # fmt: skip
def test_amd_results_that_are_undefined(chip, body, reason):
    found = fault(body, 32, chip)
    assert found.problem is Problem.UNDEFINED and reason in str(found)


ODD = "%odd = arith.trunci %x : i32 to i1\n"


def test_ballot_has_the_active_lanes():
    body = ODD + "%wide = rocdl.ballot %odd : i64\n%r = arith.trunci %wide : i64 to i32"
    assert run(below(6, body), 8, "gfx942") == [0b010101] * 6 + [7, 8]


def test_mbcnt_counts_the_lanes_below():
    body = """%low = rocdl.mbcnt.lo %i_1, %i100 : (i32, i32) -> i32
        %r = rocdl.mbcnt.hi %i5, %low : (i32, i32) -> i32"""
    assert run(body, 64, "gfx942") == [*range(100, 133), 133, 133] + [134] * 29


@pytest.mark.parametrize(
    ("mode", "control", "source"),
    [
        ("up", 0, lambda i: i - 3 if i >= 3 else None),
        ("down", 31, lambda i: i + 3 if i < 29 else None),
        ("bfly", 31, lambda i: i ^ 3),
        ("idx", 31, lambda i: 3),
        ("up", 24 << 8, lambda i: i - 3 if i % 8 >= 3 else None),
        ("down", 24 << 8 | 31, lambda i: i + 3 if i % 8 < 5 else None),
        ("idx", 24 << 8 | 31, lambda i: i & 24 | 3),
        ("bfly", 30 << 8 | 31, lambda i: i ^ 3 if i & 2 else None),
    ],
)
def test_shfl(mode, control, source):
    shfl = f"nvvm.shfl.sync {mode} %i_1, %x, %i3, %i{control}"
    own_if_outside = reading(lambda i: i if source(i) is None else source(i), 32)
    assert run(f"%r = {shfl} : i32 -> i32") == own_if_outside
    guarded = f"""%pair = {shfl} {{return_value_and_is_valid}} : i32 -> !llvm.struct<(i32, i1)>
        %got = llvm.extractvalue %pair[0] : !llvm.struct<(i32, i1)>
        %inside = llvm.extractvalue %pair[1] : !llvm.struct<(i32, i1)>
        %r = arith.select %inside, %got, %i_1 : i32"""
    assert run(guarded) == reading(source, 32)


@pytest.mark.parametrize(
    ("kind", "right"),
    {"add": 2, "min": -1, "max": 2, "umin": 0, "umax": -1, "and": 0, "or": -1, "xor": -4}.items(),
)
def test_redux(kind, right):
    values = "%v = arith.subi %x, %i2 : i32\n"  # -1, 0, 1 and 2.
    body = values + f"%r = nvvm.redux.sync {kind} %v, %i15 : i32 -> i32"
    assert run(below(4, body), 6) == [right] * 4 + [5, 6]


@pytest.mark.parametrize(
    ("flags", "right"), [("", 0x3F800000), ("{abs = true}", 0x40000000), ("{nan = true}", None)]
)
def test_float_redux(flags, right):
    body = f"""%all = arith.constant dense<[1.0, -2.0, 0x7FC00000]> : vector<3xf32>
        %v = vector.extract %all[%t] : f32 from vector<3xf32>
        %most = nvvm.redux.sync fmax %v, %i7 {flags} : f32 -> f32
        %r = arith.bitcast %most : f32 to i32"""
    for bits in run(body, 3, "sm_100a"):
        assert bits == right if right else bits & 0x7FFFFFFF > 0x7F800000


def test_votes():
    assert run(ODD + "%r = nvvm.vote.sync ballot %i15, %odd -> i32", 4) == [0b0101] * 4
    for kind, right in {"any": 1, "all": 0, "uni": 0}.items():
        vote = f"%v = nvvm.vote.sync {kind} %i15, %odd -> i1\n%r = arith.extui %v : i1 to i32"
        assert run(ODD + vote, 4) == [right] * 4


@pytest.mark.parametrize(
    ("kind", "some", "none", "every"), [("popc", 35, 0, 70), ("and", 0, 0, 1), ("or", 1, 0, 1)]
)
def test_a_barrier_reduces_over_the_block(kind, some, none, every):
    body = f"%two = arith.andi %x, %i2 : i32\n%r = nvvm.barrier #nvvm.reduction<{kind}> {{}} -> i32"
    for predicate, right in ("%two", some), ("%i0", none), ("%x", every):
        assert run(body.format(predicate), 70) == [right] * 70
    assert fault(below(32, body.format("%x")), 70).problem is Problem.DIVERGENCE


def test_activemask_is_unreliable_after_a_branch():
    body = '%r = llvm.call_intrinsic "llvm.nvvm.activemask"() : () -> i32'
    assert run(body, 3) == [7] * 3
    assert fault(below(2, body), 3).problem is Problem.UNDEFINED


def shuffle(mode, offset, width):
    return f"""%got, %valid = gpu.shuffle {mode} %x, %i{offset}, %i{width} : i32
        %r = arith.select %valid, %got, %i_1 : i32"""


@pytest.mark.parametrize("chip", ["generic", "sm_80", "gfx942", "gfx1100"])
def test_gpu_shuffle_where_the_vendors_agree(chip):
    assert run(shuffle("xor", 5, 32), 32, chip) == reading(lambda i: i ^ 5, 32)
    assert run(shuffle("idx", 5, 32), 32, chip) == [6] * 32
    assert run(shuffle("down", 30, 32), 32, chip) == [31, 32] + [OLD] * 30


def test_gpu_shuffle_with_a_width_that_is_no_power_of_two():
    assert run(shuffle("xor", 4, 6), 6, "sm_80") == [5, 6, OLD, OLD, 1, 2]
    # ROCDL's bound is `(lane + 6) & -6`.
    assert run(shuffle("xor", 4, 6), 6, "gfx942") == [OLD, OLD, 0, 0, 1, 2]
    assert "differs between NVIDIA and AMD" in str(fault(shuffle("xor", 4, 6), 6, "generic"))


def test_gpu_shuffle_width_is_a_segment_on_amd_only():
    assert run(shuffle("xor", 1, 4), 8, "gfx942") == [2, 1, 4, 3, 6, 5, 8, 7]
    assert fault(shuffle("xor", 1, 4), 8, "sm_80").problem is Problem.MEMBER_MASK


def test_gpu_shuffle_up_wraps_on_amd():
    assert run(shuffle("up", 1, 32), 32, "sm_80")[:2] == [OLD, 1]
    assert run(shuffle("up", 1, 64), 64, "gfx942")[:2] == [64, 1]


def test_gpu_shuffle_stays_in_its_half_on_gfx11():
    body = shuffle("xor", 33, 64)
    assert run(body, 64, "gfx1100", subgroup_size=64) == reading(lambda i: i ^ 1)
    assert run(body, 64, "gfx942") == reading(lambda i: i ^ 33)


@pytest.mark.parametrize(
    ("chip", "body"),
    [
        ("gfx700", update_dpp(0x140)),
        ("gfx1100", update_dpp(0x142)),
        ("gfx942", update_dpp(0x161)),
        ("gfx906", update_dpp(0x151)),
        ("sm_90", update_dpp(0x140)),
        ("gfx942", permlanex16(0, 0)),
        ("gfx1030", PERMLANE64),
        ("gfx1100", "%r = amdgpu.permlane_swap %x 16 : i32"),
        ("gfx1100", shuffle("xor", 16, 64)),
        ("gfx700", BPERMUTE),
        ("gfx942", ODD + "%r = rocdl.ballot %odd : i32"),
        ("sm_75", "%r = nvvm.redux.sync add %x, %i_1 : i32 -> i32"),
        ("gfx942", "%r = nvvm.shfl.sync bfly %i_1, %x, %i1, %i31 : i32 -> i32"),
    ],
)
def test_an_instruction_that_the_chip_lacks(chip, body):
    found = fault(body, 32, chip)
    assert found.problem is Problem.CHIP and f"cannot run on {chip}" in str(found)


@pytest.mark.parametrize(
    ("threads", "chip", "op", "right"),
    [
        (40, "sm_80", "gpu.all_reduce add %x {}", [820] * 40),
        (40, "sm_80", "gpu.subgroup_reduce add %x", [528] * 32 + [292] * 8),
        (40, "gfx942", "gpu.subgroup_reduce add %x", [820] * 40),
        (6, "sm_80", "gpu.subgroup_reduce mul %x cluster(size = 4)", [24] * 4 + [30] * 2),
        (
            6,
            "sm_80",
            "gpu.subgroup_reduce add %x cluster(size = 2, stride = 2)",
            [4, 6, 4, 6, 5, 6],
        ),
    ],
)
def test_unlowered_reductions(threads, chip, op, right):
    assert run(f"%r = {op} : (i32) -> i32", threads, chip) == right


def test_a_reduction_covers_the_threads_that_reach_it():
    assert run(below(3, "%r = gpu.all_reduce add %x {} : (i32) -> i32"), 5) == [6, 6, 6, 4, 5]


@pytest.mark.parametrize(("kept", "right"), [("%a", 1), ("%b", 70)])
def test_a_body_folds_in_thread_order(kept, right):
    body = f"%r = gpu.all_reduce %x {{ ^bb(%a: i32, %b: i32): gpu.yield {kept} : i32 }}"
    assert run(f"{body} : (i32) -> i32", 70) == [right] * 70
