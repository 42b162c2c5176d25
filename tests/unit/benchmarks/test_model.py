"""The cycle model on machine code that is small enough to time by hand."""

import numpy as np
import pytest

from benchmarks.model import ModelError, gcn, sass
from benchmarks.model.gcn import timing as gcn_timing
from benchmarks.model.sass import timing as sass_timing


def run_sass(body, threads=32):
    """R0 is the thread and R1 its input, and R1 is stored. Each line waits for the one before."""
    lines = [
        "S2R R0, SR_TID.X",
        "IMAD.WIDE.U32 R2, R0, 0x4, c[0x0][0x210]",
        "LDG.E R1, desc[UR4][R2.64]",
        *body,
        "STG.E desc[UR4][R2.64], R1",
        "EXIT",
    ]
    stall_1, sets_0, reads_none, waits_for_0 = 1, 0 << 5, 7 << 8, 1 << 11
    control = (stall_1 | sets_0 | reads_none | waits_for_0) << 41
    listing = "".join(f"/*0000*/ {line} ; /* 0x0 */\n/* {control:#x} */\n" for line in lines)
    return sass.run(listing, threads, [np.arange(threads, dtype=np.int32)])


def run_gcn(body, threads=64):
    """v0 is the thread and v1 its input, and v1 is stored."""
    lines = [
        "s_load_dwordx2 s[2:3], s[0:1], 0x0",
        "v_lshlrev_b32_e32 v2, 2, v0",
        "global_load_dword v1, v2, s[2:3]",
        "s_waitcnt vmcnt(0) lgkmcnt(0)",
        *body,
        "global_store_dword v2, v1, s[2:3]",
        "s_endpgm",
        ".amdhsa_user_sgpr_kernarg_segment_ptr 1",
    ]
    listing = "".join(f"\t{line}\n" for line in lines)
    return gcn.run(listing, threads, [np.arange(threads, dtype=np.int32)])


def test_a_shuffle_moves_values_and_takes_its_latency():
    run = run_sass(["SHFL.BFLY PT, R1, R1, 0x4, 0x1f"])
    assert (run.buffers[0] == np.arange(32) ^ 4).all()
    assert run.latency - run_sass([]).latency == sass_timing.SHUFFLE
    assert run.busy["port"] == 1


@pytest.mark.parametrize(
    ("load", "index", "stride", "passes"),
    [
        ("LDS", "R0", 4, 1),
        ("LDS", "R0", 8, 2),
        ("LDS", "R0", 128, 32),
        ("LDS", "R0", 0, 1),
        ("LDS.128", "R0", 16, 4),
        ("LDS.128", "R0", 32, 8),
        ("LDS.128", "R5", 16, 2),  # Neighbours load the same address.
    ],
)
def test_bank_conflicts_on_sm_90(load, index, stride, passes):
    address = ["SHF.R.U32.HI R5, RZ, 0x1, R0", f"IMAD R4, {index}, {stride:#x}, RZ"]
    run = run_sass([*address, f"{load} R8, [R4]"])
    assert run.busy["port"] == passes
    assert run.latency - run_sass(address).latency == sass_timing.SHARED_LOAD + passes - 1


@pytest.mark.parametrize(
    ("load", "stride", "passes"),
    [("b32 v4", 4, 2), ("b32 v4", 8, 4), ("b32 v4", 128, 64), ("b128 v[4:7]", 16, 8)],
)
def test_bank_conflicts_on_gfx942(load, stride, passes):
    run = run_gcn([f"v_mul_u32_u24_e32 v3, {stride}, v0", f"ds_read_{load}, v3"])
    assert run.busy["lds"] == passes


@pytest.mark.parametrize(("bound", "first_of_row"), [(" bound_ctrl:1", 0), ("", 16)])
def test_dpp_shifts_within_rows(bound, first_of_row):
    run = run_gcn([f"v_mov_b32_dpp v1, v1 row_shr:1 row_mask:0x3 bank_mask:0xf{bound}"])
    assert run.buffers[0][[15, 16, 17, 33]].tolist() == [14, first_of_row, 16, 33]
    assert run.latency - run_gcn([]).latency == gcn_timing.ISSUE


def sass_exchange(between):
    """Thread t reads what thread 63 - t stored."""
    store = ["STS [R0.X4], R1", "IADD3 R4, -R0, 0x3f, RZ"]
    return run_sass([*store, *between, "LDS R1, [R4.X4]"], 64)


def gcn_exchange(between):
    store = ["ds_write_b32 v2, v1", "v_sub_u32_e32 v3, 0x1fc, v2"]
    return run_gcn([*store, *between, "ds_read_b32 v1, v3", "s_waitcnt lgkmcnt(0)"], 128)


@pytest.mark.parametrize(
    ("exchange", "barrier"), [(sass_exchange, "BAR.SYNC 0x0"), (gcn_exchange, "s_barrier")]
)
def test_only_a_barrier_orders_subgroups(exchange, barrier):
    values = exchange([barrier]).buffers[0]
    assert (values == np.arange(len(values))[::-1]).all()
    with pytest.raises(ModelError, match="race in shared memory"):
        exchange([])


def test_arriving_at_a_barrier_orders_nothing_for_the_warp_that_goes_on():
    with pytest.raises(ModelError, match="race in shared memory"):
        sass_exchange(["BAR.ARV 0x1, 0x40"])


def test_a_barrier_combines_votes():
    body = ["ISETP.GT.AND P0, PT, R0, 0x9, PT", "BAR.RED.POPC 0x0, P0", "B2R.RESULT R1"]
    run = run_sass(body, 96)
    assert (run.buffers[0] == 86).all()
    assert run.busy["barrier"] == 3 * sass_timing.BARRIER_PER_WARP


@pytest.mark.parametrize(
    ("run", "line", "message"),
    [
        (run_sass, "HMMA.16816.F32 R4, R4, R4, R4", "no model of `HMMA"),
        (run_sass, "SHFL.NEW PT, R1, R1, 0x4, 0x1f", "no model of this form, in `SHFL.NEW"),
        (run_sass, "BAR.SYNC 0x0, 0x40", "deadlock"),
        (run_sass, "LDS.64 R4, [R0.X4]", "misaligned"),
        (run_sass, "LDS R4, [R9]", "out of bounds"),
        (run_gcn, "v_sin_f32_e32 v1, v1", "no model of `v_sin_f32"),
        (run_gcn, "image_load v1, v1", "no model of the opcode"),
    ],
)
def test_what_is_wrong_or_unknown_stops_the_run(run, line, message):
    with pytest.raises(ModelError, match=message):
        run([line])
