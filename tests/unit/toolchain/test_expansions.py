"""The ops that `compile` rewrites because MLIR has no conversion for them."""

import ml_dtypes
import numpy as np
import pytest

from support.on_host import run_on_host
from xdsl_gpu_reduce import Refusal, compile_module, launch, parse
from xdsl_gpu_reduce.toolchain.program import prepare

pytestmark = pytest.mark.needs_mlir
FLOAT8 = ["E4M3FN", "E5M2", "E4M3", "E3M4", "E4M3FNUZ", "E5M2FNUZ", "E4M3B11FNUZ"]


def converting(wide, narrow, shape="{}"):
    """Truncates each number to %codes, and extends each code that was there in its place."""
    w, n, b = map(shape.format, (wide, narrow, "i8"))
    return parse(f"""gpu.module @m {{
      gpu.func @k(%numbers: memref<?x{w}>, %codes: memref<?x{b}>) kernel {{
        %c0 = arith.constant 0 : index
        %c1 = arith.constant 1 : index
        %count = memref.dim %codes, %c0 : memref<?x{b}>
        scf.for %i = %c0 to %count step %c1 {{
          %number = memref.load %numbers[%i] : memref<?x{w}>
          %code = memref.load %codes[%i] : memref<?x{b}>
          %given = arith.bitcast %code : {b} to {n}
          %extended = arith.extf %given : {n} to {w}
          %truncated = arith.truncf %number : {w} to {n}
          %result = arith.bitcast %truncated : {n} to {b}
          memref.store %extended, %numbers[%i] : memref<?x{w}>
          memref.store %result, %codes[%i] : memref<?x{b}>
        }}
        gpu.return
      }}
    }}""")


def assert_same(got, right):
    got, right = np.float64(got), np.float64(right)
    np.testing.assert_array_equal(got, right)
    assert (np.signbit(got) == np.signbit(right))[~np.isnan(right)].all()


@pytest.mark.parametrize(
    ("name", "wide", "lanes"), [*((name, 32, 0) for name in FLOAT8), ("E5M2", 64, 2)]
)
def test_float8_agrees_with_ml_dtypes_at_and_beside_every_tie(name, wide, lanes):
    dtype = getattr(ml_dtypes, f"float8_{name.lower()}")
    with np.errstate(all="ignore"):
        ties = np.arange(1 << 16, dtype=np.uint32) << 16
        given = np.concatenate([ties - 1, ties, ties + 1]).view(np.float32)
        old = np.arange(given.size).astype(np.uint8)
        numbers, codes = given.astype(f"f{wide // 8}"), old.copy()
        shape, spelling = ((-1, lanes), f"vector<{lanes}x{{}}>") if lanes else (-1, "{}")
        module = converting(f"f{wide}", f"f8{name}", spelling)
        run_on_host(module, [numbers.reshape(shape), codes.reshape(shape)])
        assert_same(codes.view(dtype), given.astype(dtype))
        assert_same(numbers, old.view(dtype))


def test_f64_is_rounded_once():
    numbers, codes = np.float64([1.0625 + 1e-12, 1.0625]), np.zeros(2, np.uint8)
    run_on_host(converting("f64", "f8E4M3FN"), [numbers, codes])
    assert codes.view(ml_dtypes.float8_e4m3fn).tolist() == [1.125, 1]


@pytest.mark.parametrize(
    ("chip", "name", "is_native"),
    [
        ("gfx950", "E4M3FN", True),
        ("gfx1201", "E4M3FN", True),
        ("gfx942", "E4M3FNUZ", True),
        ("gfx942", "E4M3FN", False),
    ],
)
def test_float8_uses_the_instructions_of_its_own_format(chip, name, is_native):
    assembly = compile_module(converting("bf16", f"f8{name}", "vector<2x{}>"), chip)
    assert ("v_cvt_pk_fp8_f32" in assembly) == is_native


def moving(op, type):
    """Lanes 3 to 19 of each subgroup run a broadcast; all run a rotation."""
    first, count = (0, 64) if "rotate" in op else (3, 17)
    return parse(f"""gpu.module @m {{
      gpu.func @k(%m: memref<64x{type}>) kernel {{
        %t = gpu.thread_id x
        %lane = gpu.lane_id
        %first = arith.constant {first} : index
        %count = arith.constant {count} : index
        %five = arith.constant 5 : i32
        %rank = arith.subi %lane, %first : index
        %runs = arith.cmpi ult, %rank, %count : index
        scf.if %runs {{
          %x = memref.load %m[%t] : memref<64x{type}>
          {op} : {type}
          scf.if {"%valid" if "rotate" in op else "%runs"} {{
            memref.store %y, %m[%t] : memref<64x{type}>
          }}
        }}
        gpu.return
      }}
    }}""")


LANE = np.arange(64) % 32
SOURCES = {
    "%y = gpu.subgroup_broadcast %x, first_active_lane": np.where(abs(LANE - 11) < 9, 3, LANE),
    "%y = gpu.subgroup_broadcast %x, specific_lane %five": np.where(abs(LANE - 11) < 9, 5, LANE),
    "%y, %valid = gpu.rotate %x, 3, 16": np.where(LANE < 16, (LANE + 3) % 16, LANE),
}


@pytest.mark.parametrize("op", SOURCES)
@pytest.mark.parametrize(("type", "shape"), [("f32", 64), ("vector<3xf16>", (64, 3))])
def test_broadcasts_and_rotations(op, type, shape):
    given = np.random.default_rng(0).normal(size=shape).astype("f4" if type == "f32" else "f2")
    code = prepare(moving(op, type), "sm_75", block=(64, 1, 1))
    launch(code.module, None, [result := given.copy()], block=64, chip="sm_75")
    assert (result == given[np.arange(64) - LANE + SOURCES[op]]).all()
    assert "shfl.sync" in code.assembly()
    assert "s_endpgm" in compile_module(moving(op, type), "gfx1100")


def test_a_rotation_wider_than_the_subgroup_is_refused():
    with pytest.raises(Refusal, match="width of 64, but a subgroup has 32 lanes"):
        prepare(moving("%y, %valid = gpu.rotate %x, 3, 64", "f32"), "sm_90")
