"""Ops whose values MLIR itself vouches for.

Each case is a function of one thread. The simulator runs it in eight threads at once, and again
after MLIR's conversion to NVVM. `mlir-runner` runs it natively, thread after thread.
"""

import re
from pathlib import Path

import numpy as np
import pytest

from support.simulated import constants
from xdsl_gpu_reduce import launch, parse
from xdsl_gpu_reduce.tools import find_tool, run_tool

pytestmark = pytest.mark.needs_mlir

M = "memref<8x6x8xi32>"
INPUT = np.random.default_rng(0).integers(-99, 100, (8, 6, 8)).astype(np.int32)
TO_NVVM = "gpu.module(convert-gpu-to-nvvm{use-bare-ptr-memref-call-conv})"
PREAMBLE = f"""
%v = vector.load %in[%t, %c0, %c0] : {M}, vector<8xi32>
%u = vector.load %in[%t, %c1, %c0] : {M}, vector<8xi32>
%a = vector.shape_cast %v : vector<8xi32> to vector<2x4xi32>
%b = vector.shape_cast %u : vector<8xi32> to vector<4x2xi32>
%x = vector.extract %v[0] : i32 from vector<8xi32>
%y = vector.extract %u[0] : i32 from vector<8xi32>
%pair = vector.extract %b[1] : vector<2xi32> from vector<4x2xi32>
%four = vector.extract %a[1] : vector<4xi32> from vector<2x4xi32>
%mask = arith.cmpi slt, %v, %u : vector<8xi32>
%mask2 = vector.shape_cast %mask : vector<8xi1> to vector<2x4xi1>
%f = arith.sitofp %v : vector<8xi32> to vector<8xf32>
%g = arith.sitofp %u : vector<8xi32> to vector<8xf32>
%p = vector.extract %f[0] : f32 from vector<8xf32>
%q = vector.extract %g[1] : f32 from vector<8xf32>
%odd = arith.andi %t, %c1 : index
%low = arith.andi %t, %c3 : index
"""
READ = f"%r = vector.transfer_read %in[%t, %low, %t], %x{{}} : {M}, vector<2x4xi32>"
WRITE = f"vector.transfer_write %a, %out[%t, %low, %t]{{}} : vector<2x4xi32>, {M}"
TRANSPOSED = "{permutation_map = affine_map<(t, i, j) -> (j, i)>}"
MASK_4X2 = "%m = vector.shape_cast %mask : vector<8xi1> to vector<4x2xi1>\n"
EIGHT = "vector<8xi1>, vector<8xi32>"
OFFSETS = "%o = arith.constant dense<[9, 0, 3, 3, 20, -2, 7, 1]> : vector<8xi32>\n"
CONTRACT = """vector.contract {indexing_maps = [affine_map<(i, j, k) -> (i, k)>,
  affine_map<(i, j, k) -> (k, j)>, affine_map<(i, j, k) -> (i, j)>],
  iterator_types = ["parallel", "parallel", "reduction"]} %a, %b, %start
  : vector<2x4xi32>, vector<4x2xi32> into vector<2x2xi32>"""
SQUARE = "%start = vector.shape_cast %four : vector<4xi32> to vector<2x2xi32>\n"
COMPLEX = "%z = complex.create %p, %q : complex<f32>\n%w = complex.create %q, %q : complex<f32>\n"


def parts(op):
    return f"""{COMPLEX} %s = {op} : complex<f32>
    %re = complex.re %s : complex<f32>
    %im = complex.im %s : complex<f32>
    %r = vector.from_elements %re, %im : vector<2xf32>"""


# A case stores to %out itself, or defines %r, whose type is the last one that it names.
CASES = {
    "read": READ.format(""),
    "read masked": READ.format(", %mask2"),
    "read transposed": MASK_4X2 + READ.format(f", %m {TRANSPOSED}"),
    "read repeated": READ.format(
        " {permutation_map = affine_map<(t, i, j) -> (0, i)>, in_bounds = [true, false]}"
    ),
    "read in a mask": f"%r = vector.mask %mask2 {{ {READ[5:].format('')} }}"
    ": vector<2x4xi1> -> vector<2x4xi32>",
    "write": WRITE.format(""),
    "write transposed": MASK_4X2 + WRITE.format(f", %m {TRANSPOSED}"),
    "tail": f"""%left = arith.subi %c8, %t : index
      %m = vector.create_mask %left : vector<8xi1>
      %s = vector.maskedload %in[%t, %c5, %t], %m, %u : {M}, {EIGHT} into vector<8xi32>
      vector.maskedstore %out[%t, %c2, %c0], %mask, %s : {M}, {EIGHT}""",
    "expand": f"""%s = vector.expandload %in[%t, %c3, %c0], %mask, %u
        : {M}, {EIGHT} into vector<8xi32>
      vector.store %s, %out[%t, %c0, %c0] : {M}, vector<8xi32>
      vector.compressstore %out[%t, %c2, %c0], %mask, %v : {M}, {EIGHT}""",
    "gather": f"""{OFFSETS} %s = vector.gather %in[%t, %c1, %odd][%o], %mask, %u
        : {M}, vector<8xi32>, {EIGHT} into vector<8xi32>
      vector.scatter %out[%t, %c1, %low][%o], %mask, %s : {M}, vector<8xi32>, {EIGHT}""",
    "masks": """%m = vector.create_mask %low, %t : vector<2x4xi1>
      %k = vector.constant_mask [1, 3] : vector<2x4xi1>
      %s = arith.xori %m, %k : vector<2x4xi1>
      %r = arith.extui %s : vector<2x4xi1> to vector<2x4xi32>""",
    "step": """%s = vector.step : vector<5xindex>
      %r = arith.index_cast %s : vector<5xindex> to vector<5xi32>""",
    "transpose": "%r = vector.transpose %a, [1, 0] : vector<2x4xi32> to vector<4x2xi32>",
    "broadcast": """%s = vector.shape_cast %pair : vector<2xi32> to vector<2x1xi32>
      %r = vector.broadcast %s : vector<2x1xi32> to vector<2x2x2xi32>""",
    "insert": """%s = vector.extract %a[1, %low] : i32 from vector<2x4xi32>
      %w = vector.insert %s, %b[2, %odd] : i32 into vector<4x2xi32>
      %r = vector.insert %pair, %w[3] : vector<2xi32> into vector<4x2xi32>""",
    "slices": """%s = vector.extract_strided_slice %a {offsets = [0, 1], sizes = [2, 1],
        strides = [1, 1]} : vector<2x4xi32> to vector<2x1xi32>
      %r = vector.insert_strided_slice %s, %b {offsets = [1, 1], strides = [1, 1]}
        : vector<2x1xi32> into vector<4x2xi32>""",
    "shuffle": """%s = vector.shuffle %b, %b [5, 0, 3] : vector<4x2xi32>, vector<4x2xi32>
      %r = arith.addi %s, %s : vector<3x2xi32>""",
    "interleave": """%e, %o = vector.deinterleave %v : vector<8xi32> -> vector<4xi32>
      %r = vector.interleave %o, %e : vector<4xi32> -> vector<8xi32>""",
    "rows": "%r = vector.multi_reduction <add>, %a, %pair [1] : vector<2x4xi32> to vector<2xi32>",
    "columns": """%r = vector.mask %mask2 { vector.multi_reduction <maxsi>, %a, %four [0]
      : vector<2x4xi32> to vector<4xi32> } : vector<2x4xi1> -> vector<4xi32>""",
    "masked sum": """%s = vector.mask %mask { vector.reduction <minui>, %v, %y
        : vector<8xi32> into i32 } : vector<8xi1> -> i32
      %r = vector.broadcast %s : i32 to vector<1xi32>""",
    "contract": f"{SQUARE} %r = {CONTRACT}",
    "outer product": """%s = vector.outerproduct %pair, %four, %a {kind = #vector.kind<minsi>}
        : vector<2xi32>, vector<4xi32>
      %r = arith.addi %s, %a : vector<2x4xi32>""",
    **{
        f"scan {inclusive}": f"""%s:2 = vector.scan <add>, %a, %pair
          {{inclusive = {inclusive}, reduction_dim = 1}} : vector<2x4xi32>, vector<2xi32>
          vector.store %s#1, %out[%t, %c5, %c0] : {M}, vector<2xi32>
          %r = arith.addi %s#0, %a : vector<2x4xi32>"""
        for inclusive in ("true", "false")
    },
    "indices": """%n = arith.index_cast %x : i32 to index
      %size = arith.addi %t, %c2 : index
      %d:3 = affine.delinearize_index %n into (%size, 3) : index, index, index
      %l = affine.linearize_index [%d#2, %t, %d#0] by (9, 5, %size) : index
      %s = vector.from_elements %d#0, %d#1, %d#2, %l : vector<4xindex>
      %r = arith.index_cast %s : vector<4xindex> to vector<4xi32>""",
    "complex product": parts("complex.mul %z, %w"),
    "complex difference": parts("complex.sub %z, %w"),
    "conjugate": parts("complex.conj %z"),
    "complex quotient": parts("complex.div %z, %w"),
    "floats": """%s = math.fma %f, %g, %f : vector<8xf32>
      %k = arith.maxnumf %s, %g : vector<8xf32>
      %e = math.absf %k : vector<8xf32>
      %w = math.sqrt %e : vector<8xf32>
      %total = vector.reduction <add>, %w, %p : vector<8xf32> into f32
      %r = vector.broadcast %total : f32 to vector<1xf32>""",
    "loops": f"""scf.parallel (%i, %j) = (%c0, %low) to (%c2, %c8) step (%c1, %c3) {{
        %s = memref.load %in[%t, %i, %j] : {M}
        memref.store %s, %out[%t, %i, %j] : {M}
      }}""",
    "atomics": f"""%s = memref.atomic_rmw maxs %x, %out[%t, %c1, %c0] : (i32, {M}) -> i32
      %w = memref.generic_atomic_rmw %out[%t, %c1, %c0] : {M} {{
      ^bb0(%old: i32):
        %new = arith.subi %y, %old : i32
        memref.atomic_yield %new : i32
      }}
      %r = vector.from_elements %s, %w : vector<2xi32>""",
    "pointers": """%slot = llvm.alloca %i2 x !llvm.struct<(i8, array<3 x i32>, i16)>
        : (i32) -> !llvm.ptr
      %at = arith.index_cast %odd : index to i8
      %to = llvm.getelementptr %slot[1, 1, %at]
        : (!llvm.ptr, i8) -> !llvm.ptr, !llvm.struct<(i8, array<3 x i32>, i16)>
      llvm.store %x, %to : i32, !llvm.ptr
      %word = llvm.add %at, %at : i8
      %half = llvm.getelementptr %slot[%word] : (!llvm.ptr, i8) -> !llvm.ptr, i16
      %same = llvm.getelementptr %half[24] : (!llvm.ptr) -> !llvm.ptr, i8
      %s = llvm.atomicrmw uinc_wrap %same, %y monotonic : !llvm.ptr, i32
      %k = llvm.atomicrmw udec_wrap %same, %i50 monotonic : !llvm.ptr, i32
      %tried = llvm.cmpxchg %same, %i50, %y monotonic monotonic : !llvm.ptr, i32
      %won = llvm.extractvalue %tried[1] : !llvm.struct<(i32, i1)>
      %equal = llvm.icmp "eq" %to, %same : !llvm.ptr
      %both = llvm.and %won, %equal : i1
      %flag = llvm.zext %both : i1 to i32
      %w = llvm.load %to : !llvm.ptr -> i32
      %r = vector.from_elements %s, %k, %flag, %w : vector<4xi32>""",
}
# MLIR converts these to ops that the simulator lacks.
NATIVE_ONLY = {"expand", "masked sum", "columns"}


def thread(case):
    if "%r =" in case:
        *shape, element = re.findall(r"vector<([^>]*)>", case)[-1].split("x")
        type, n = f"vector<{'x'.join(shape)}x{element}>", np.prod([*map(int, shape)])
        case += f"""
        %flat = vector.shape_cast %r : {type} to vector<{n}x{element}>
        %bits = vector.bitcast %flat : vector<{n}x{element}> to vector<{n}xi32>
        vector.store %bits, %out[%t, %c0, %c0] : {M}, vector<{n}xi32>"""
    return f"""func.func @thread(%in: {M}, %out: {M}, %t: index) {{
      {constants(PREAMBLE + case)} {PREAMBLE} {case}
      return
    }}"""


def kernel(case):
    return f"""gpu.module @kernels {{ {thread(case)}
    gpu.func @kernel(%in: {M}, %out: {M}) kernel {{
      %t = gpu.thread_id x
      func.call @thread(%in, %out, %t) : ({M}, {M}, index) -> ()
      gpu.return
    }} }}"""


def simulate(text):
    out = np.zeros_like(INPUT)
    launch(parse(text), None, [INPUT, out], block=8)
    return out


def converted(text, last):
    """MLIR's own expansions, and then the pass `last`."""
    early = "func.func(lower-vector-mask,lower-vector-multi-reduction,test-vector-scan-lowering)"
    passes = (
        f"{early},gpu.module({early}),convert-vector-to-scf{{full-unroll}},affine-expand-index-ops,"
        "convert-complex-to-standard,lower-affine,convert-scf-to-cf,convert-vector-to-llvm,"
        f"convert-complex-to-llvm,{last},reconcile-unrealized-casts"
    )
    return run_tool("mlir-opt", f"--pass-pipeline=builtin.module({passes})", stdin=text)


def natively(case):
    text = f"""memref.global @in : {M} = dense<{INPUT.tolist()}>
    memref.global @out : {M} = dense<0>
    func.func private @printMemrefI32(memref<*xi32>)
    {thread(case)}
    func.func @main() {{
      %in = memref.get_global @in : {M}
      %out = memref.get_global @out : {M}
      affine.for %t = 0 to 8 {{ func.call @thread(%in, %out, %t) : ({M}, {M}, index) -> () }}
      %all = memref.cast %out : {M} to memref<*xi32>
      func.call @printMemrefI32(%all) : (memref<*xi32>) -> ()
      return
    }}"""
    library = next(Path(find_tool("mlir-runner")).resolve().parents[1].glob("lib/*mlir_runner_u*"))
    options = "--entry-point-result=void", f"--shared-libs={library}"
    printed = run_tool("mlir-runner", *options, stdin=converted(text, "convert-to-llvm"))
    return np.array(re.findall(r"-?\d+", printed.partition("data =")[2]), np.int32)


@pytest.mark.parametrize("name", CASES)
def test_the_simulator_agrees_with_mlir(name):
    expected = natively(CASES[name]).reshape(INPUT.shape)
    assert expected.any()
    np.testing.assert_array_equal(simulate(kernel(CASES[name])), expected)
    if name not in NATIVE_ONLY:
        nvvm = converted(kernel(CASES[name]), TO_NVVM)
        assert "llvm.func @kernel" in nvvm
        np.testing.assert_array_equal(simulate(nvvm), expected)
