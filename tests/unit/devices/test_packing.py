"""The packed arguments are what compiled kernels expect."""

import re
import shutil
import struct

import ml_dtypes
import numpy as np
import pytest

from support.fake_cupy import hsaco_parameter_sizes
from support.on_host import packed, run_on_host
from xdsl_gpu_reduce import compile_binary, parse

pytestmark = pytest.mark.needs_mlir

SCALARS = {
    "i1": True,
    "f64": 0.1,
    "i8": -3,
    "f16": 1.5,
    "bf16": ml_dtypes.bfloat16(-2),
    "index": 1 << 40,
    "i16": np.int16(7),
    "i128": -(1 << 100),
    "f32": float("inf"),
    "vector<3xf32>": [1, 2, 3],
    "complex<f32>": 1.5,
    "vector<3x2xi16>": [[1, 2]] * 3,
    "!llvm.ptr": np.zeros(3),
    "vector<2xi8>": [4, -4],
}
MEMREFS = {
    "memref<f32>": np.zeros((), np.float32),
    "memref<?x4xf16, 1>": np.zeros((2, 4), np.float16),
    "memref<2x?x?xvector<2xi32>>": np.zeros((2, 1, 5, 2), np.int32),
}


def kernel(types, body=""):
    arguments = ", ".join(f"%a{i}: {type}" for i, type in enumerate(types))
    return parse(f"gpu.module @m {{ gpu.func @k({arguments}) kernel {{\n{body}\ngpu.return }} }}")


def cubin_parameter_sizes(image):
    """From the records EIATTR_KPARAM_INFO: an index, the position, the offset, and the size."""
    records = re.findall(rb"\x04\x17\x0c\x00\0\0\0\0(.{8})", image, re.S)
    return [word >> 18 for _, _, word in sorted({struct.unpack("<HHI", r) for r in records})]


@pytest.mark.parametrize("chip", ["sm_90", "gfx942"])
def test_sizes_match_the_binarys(chip):
    if chip == "sm_90" and not shutil.which("ptxas"):
        pytest.skip("needs ptxas, from the CUDA toolkit")
    given = SCALARS | MEMREFS | ({"i24": -5, "i48": 9} if chip == "gfx942" else {})
    module = kernel(given)
    read = cubin_parameter_sizes if chip == "sm_90" else hsaco_parameter_sizes
    sizes = [value.nbytes for value in packed(module, given.values())]
    assert read(compile_binary(module, chip)) == sizes
    assert len(sizes) == len(given) - len(MEMREFS) + 3 + 7 + 9


def test_complex_numbers_and_matrices_are_passed_in_place():
    pair, tile = "memref<?xcomplex<f32>, strided<[?]>>", "memref<?xvector<3x2xf32>>"
    module = kernel(
        [pair, tile],
        f"""%c1 = arith.constant 1 : index
        %tile = memref.load %a1[%c1] : {tile}
        %re = vector.extract %tile[2, 1] : f32 from vector<3x2xf32>
        %im = vector.extract %tile[1, 0] : f32 from vector<3x2xf32>
        %z = complex.create %re, %im : complex<f32>
        memref.store %z, %a0[%c1] : {pair}""",
    )
    result, tiles = np.zeros(4, np.complex64), np.arange(12, dtype=np.float32).reshape(2, 3, 2)
    run_on_host(module, [result[::3], tiles])
    assert result.tolist() == [0, 0, 0, 11 + 8j]


def test_values_reach_the_compiled_code():
    strided = "memref<?x?xi64, strided<[?, ?], offset: ?>>"
    shifted = "memref<4xi64, strided<[1], offset: 3>>"
    module = kernel(
        [strided, "i32", shifted],
        "\n".join(f"%c{n} = arith.constant {n} : index" for n in range(4))
        + f"""
        %rows = memref.dim %a0, %c0 : {strided}
        %columns = memref.dim %a0, %c1 : {strided}
        %r0 = arith.index_cast %rows : index to i64
        %r1 = arith.index_cast %columns : index to i64
        %r2 = memref.load %a0[%c1, %c2] : {strided}
        %r3 = arith.extsi %a1 : i32 to i64
        """
        + "\n".join(f"memref.store %r{n}, %a2[%c{n}] : {shifted}" for n in range(4)),
    )
    given, result = np.arange(100).reshape(10, 10).T[1::4, 2::2], np.zeros(6, np.int64)
    run_on_host(module, [given, -7, result[1:5]])
    assert result.tolist() == [0, 3, 4, given[1, 2], -7, 0]


@pytest.mark.parametrize(
    ("type", "arg", "right"),
    [
        ("i24", -5, b"\xfb\xff\xff\0"),
        ("i128", -2, b"\xfe" + b"\xff" * 15),
        ("i128", np.int8(-2), b"\xfe" + b"\xff" * 15),
        ("f32", 0.1, np.float32(0.1).tobytes()),
        ("f32", -1e300, np.float32("-inf").tobytes()),
        ("complex<f64>", 1.5, np.complex128(1.5).tobytes()),
        ("f16", 3, np.float16(3).tobytes()),
        ("vector<3xi16>", [1, 2, -1], np.int16([1, 2, -1, 0]).tobytes()),
    ],
)
def test_scalars(type, arg, right):
    assert [value.tobytes() for value in packed(kernel([type]), [arg])] == [right]
