"""What `compile` takes beside reductions: other dialects' ops, and the module's whole target."""

import re
import shutil
import subprocess

import numpy as np
import pytest

from support.on_host import run_on_host
from xdsl_gpu_reduce import Refusal, compile_binary, compile_module, parse, to_llvm_ir
from xdsl_gpu_reduce.toolchain import find_tool, run_tool
from xdsl_gpu_reduce.toolchain.processors import DATA_LAYOUTS, TRIPLES

pytestmark = pytest.mark.needs_mlir
SHARED = "memref<4x4xf32, #gpu.address_space<workgroup>>"


def kernel(body, target="", before="", attributes=""):
    return f"""gpu.module @m {target} {{
      {before}
      gpu.func @k(%m: memref<?x?xf32>, %out: memref<?xf32>, %n: index)
          workgroup(%shared: {SHARED}) kernel {attributes} {{
        %c0 = arith.constant 0 : index
        %c1 = arith.constant 1 : index
        %zero = arith.constant 0.0 : f32
        %x = memref.load %m[%c0, %c1] : memref<?x?xf32>
        {body}
        memref.store %r, %out[%c0] : memref<?xf32>
        gpu.return
      }}
    }}"""


# Each gives %r from the rows (0, 1, 2) and (3, 4, 5) and from %n = 2.
VECTORS = {
    "transfers": (
        f"""%v = vector.transfer_read %m[%c0, %c1], %zero : memref<?x?xf32>, vector<4x4xf32>
        vector.transfer_write %v, %shared[%c0, %c0] : vector<4x4xf32>, {SHARED}
        %column = vector.transfer_read %shared[%c0, %c1], %zero
            {{permutation_map = affine_map<(i, j) -> (i)>}} : {SHARED}, vector<4xf32>
        %r = vector.reduction <add>, %column : vector<4xf32> into f32""",
        7,
    ),
    "multi_reduction": (
        f"""%v = vector.load %m[%c0, %c0] : memref<?x?xf32>, vector<2x3xf32>
        vector.store %v, %shared[%c0, %c1] : {SHARED}, vector<2x3xf32>
        %w = vector.load %shared[%c0, %c1] : {SHARED}, vector<2x3xf32>
        %start = arith.constant dense<1.0> : vector<3xf32>
        %sums = vector.multi_reduction <add>, %w, %start [0] : vector<2x3xf32> to vector<3xf32>
        %r = vector.multi_reduction <mul>, %sums, %x [0] : vector<3xf32> to f32""",
        192,
    ),
    "masks": (
        """%mask = vector.create_mask %n : vector<4xi1>
        %nines = arith.constant dense<9.0> : vector<4xf32>
        %v = vector.maskedload %m[%c1, %c0], %mask, %nines
            : memref<?x?xf32>, vector<4xi1>, vector<4xf32> into vector<4xf32>
        %w = vector.mask %mask {
          vector.transfer_read %m[%c0, %c1], %zero : memref<?x?xf32>, vector<4xf32>
        } : vector<4xi1> -> vector<4xf32>
        %both = arith.addf %v, %w : vector<4xf32>
        %r = vector.mask %mask {
          vector.reduction <add>, %both : vector<4xf32> into f32
        } : vector<4xi1> -> f32""",
        10,
    ),
    "gather": (
        """%steps = vector.step : vector<3xindex>
        %twice = arith.addi %steps, %steps : vector<3xindex>
        %mask = vector.constant_mask [2] : vector<3xi1>
        %nines = arith.constant dense<9.0> : vector<3xf32>
        %v = vector.gather %m[%c1, %c0][%twice], %mask, %nines
            : memref<?x?xf32>, vector<3xindex>, vector<3xi1>, vector<3xf32> into vector<3xf32>
        %r = vector.reduction <add>, %v : vector<3xf32> into f32""",
        17,
    ),
    "complex": (
        """%flat = affine.linearize_index [%n, %c1] by (3, 2) : index
        %at:2 = affine.delinearize_index %flat into (2, 3) : index, index
        %five = memref.load %m[%at#0, %at#1] : memref<?x?xf32>
        %z = complex.create %five, %x : complex<f32>
        %sum = complex.add %z, %z : complex<f32>
        %conjugate = complex.conj %sum : complex<f32>
        %r = complex.im %conjugate : complex<f32>""",
        -2,
    ),
}


@pytest.mark.parametrize("name", VECTORS)
def test_vectors_and_complex_numbers(name):
    body, right = VECTORS[name]
    module, out = parse(kernel(body)), np.zeros(1, np.float32)
    run_on_host(module, [np.arange(6, dtype=np.float32).reshape(2, 3), out, 2])
    assert out[0] == right
    assert "s_endpgm" in compile_module(module, "gfx942")


MATRICES = {
    "sm_90": (
        """%h = arith.truncf %x : f32 to f16
        %a = vector.broadcast %h : f16 to vector<4x2xf16>
        %b = vector.broadcast %h : f16 to vector<2x2xf16>
        %c = arith.constant dense<0.0> : vector<2x2xf32>
        %d = nvgpu.mma.sync(%a, %b, %c) {mmaShape = [16, 8, 16]}
            : (vector<4x2xf16>, vector<2x2xf16>, vector<2x2xf32>) -> vector<2x2xf32>
        %e = vector.extract %d[0, 0] : f32 from vector<2x2xf32>""",
        "mma.sync.aligned.m16n8k16",
    ),
    "gfx942": (
        """%c = arith.constant dense<0.0> : vector<4xf32>
        %d = amdgpu.mfma 16x16x4 %x * %x + %c blgp = none : f32, f32, vector<4xf32>
        %e = vector.extract %d[0] : f32 from vector<4xf32>""",
        "v_mfma_f32_16x16x4",
    ),
}


@pytest.mark.parametrize("chip", MATRICES)
def test_matrix_instructions(chip):
    body, instruction = MATRICES[chip]
    body += "\n%r = gpu.subgroup_reduce maxnumf %e uniform cluster(size = 4) : (f32) -> f32"
    assert instruction in compile_module(parse(kernel(body)), chip)


def test_a_launch_with_clusters_and_a_table():
    module = parse("""
      memref.global "private" constant @table : memref<2xindex> = dense<[5, 7]>
      func.func @f(%out: memref<?xindex>) {
        %c = arith.constant 2 : index
        gpu.launch clusters(%ix, %iy, %iz) in (%sx = %c, %sy = %c, %sz = %c)
                   blocks(%bx, %by, %bz) in (%gx = %c, %gy = %c, %gz = %c)
                   threads(%x, %y, %z) in (%nx = %c, %ny = %c, %nz = %c) {
          %table = memref.get_global @table : memref<2xindex>
          %entry = memref.load %table[%iy] : memref<2xindex>
          memref.store %entry, %out[%x] : memref<?xindex>
          gpu.terminator
        }
        return
      }""")
    assert "%clusterid.y" in compile_module(module, "sm_90")


def compiled(target, body="%r = math.absf %x : f32", before="", compile=compile_module):
    return compile(parse(kernel(body, f"[{target}]", before)))


def test_features_and_abi():
    assert ".version 8.0" in compiled('#nvvm.target<chip = "sm_80", features = "+ptx80">')
    target = '#rocdl.target<chip = "gfx90a", features = "+xnack,+tgsplit", abi = "500">'
    assembly = compiled(target)
    assert "code_object_version 5" in assembly and "gfx90a:xnack+" in assembly
    assert ".amdhsa_tg_split 1" in assembly
    # An ELF file's ninth byte is its ABI version, which is the code object's less two.
    assert compiled(target, compile=compile_binary)[8] == 3


def test_optimisation_level():
    body = "%r = arith.addf %x, %x : f32\n%unused = memref.load %out[%n] : memref<?xf32>"
    plain, optimised = (compiled(f'#rocdl.target<chip = "gfx942", O = {n}>', body) for n in (0, 3))
    assert len(plain) > len(optimised)


@pytest.mark.parametrize(
    ("target", "flag"),
    [('nvvm.target<chip = "sm_90"', "ftz"), ('rocdl.target<chip = "gfx90a"', "fast")],
)
def test_flags_reach_the_math_library(target, flag):
    body = "%r = math.powf %x, %x : f32"
    assert compiled(f"#{target}>", body) != compiled(f"#{target}, flags = {{{flag}}}>", body)


@pytest.mark.skipif(not shutil.which("ptxas"), reason="needs ptxas, from the CUDA toolkit")
def test_options_reach_ptxas():
    target = '#nvvm.target<chip = "sm_90", flags = {"ptxas-cmd-options" = ["--no-such"]}>'
    with pytest.raises(Refusal, match=r"ptxas failed:\n.*no-such"):
        compiled(target, compile=compile_binary)


@pytest.mark.parametrize("target", ['nvvm.target<chip = "sm_90"', 'rocdl.target<chip = "gfx942"'])
def test_libraries_are_linked(target, tmp_path):
    library = "define float @scale(float %x) { %y = fmul float %x, 1234.5 ret float %y }"
    command = [find_tool("llvm-as"), "-o", tmp_path / "scale.bc"]
    subprocess.run(command, input=library, text=True, check=True)
    body, before = (
        "%r = func.call @scale(%x) : (f32) -> f32",
        "func.func private @scale(f32) -> f32",
    )
    assembly = compiled(f'#{target}, link = ["{tmp_path}/scale.bc"]>', body, before)
    assert "449a5000" in assembly.lower() and "scale" not in assembly
    if "rocdl" in target:
        with pytest.raises(Refusal, match="undefined symbol: scale"):
            compiled(f"#{target}>", body, before, compile_binary)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ('triple = "amdgcn-amd-amdpal"', "only amdgcn-amd-amdhsa is supported"),
        ('features = "+nonsense"', "'\\+nonsense' is not a recognized feature"),
        ('abi = "300"', "the ABI '300'"),
        ("flags = {turbo}", "unknown target flag 'turbo'"),
        ('link = ["absent.bc"]', "links 'absent.bc', but there is no such file"),
        ('abi = "500">, #rocdl.target<chip = "gfx942"', "other settings than an earlier one"),
    ],
)
def test_what_cannot_be_honoured_is_refused(settings, message):
    with pytest.raises(Refusal, match=message):
        compiled(f'#rocdl.target<chip = "gfx942", {settings}>')


@pytest.mark.parametrize(
    ("chip", "attribute", "limit"),
    [
        ("sm_90", "known_block_size = array<i32: 8, 4, 1>", ".reqntid 8, 4, 1"),
        ("sm_90", "nvvm.maxntid = array<i32: 64>", ".maxntid 64"),
        ("gfx942", "rocdl.max_flat_work_group_size = 256 : i32", "workgroup_size: 256"),
    ],
)
def test_block_limits(chip, attribute, limit):
    module = parse(kernel("%r = math.absf %x : f32", attributes=f"attributes {{{attribute}}}"))
    assert limit in compile_module(module, chip)


@pytest.mark.parametrize(
    ("chip", "limit"),
    [("sm_90", r"\.reqntid 32, 2, 1"), ("gfx942", r"reqd_workgroup_size:\s+- 32")],
)
def test_a_kernel_in_the_llvm_dialect_gets_its_block_too(chip, limit):
    module = parse("gpu.module @m { llvm.func @k() attributes {gpu.kernel} { llvm.return } }")
    assert re.search(limit, compile_module(module, chip, block=(32, 2, 1)))
    convention = "ptx_kernelcc" if chip == "sm_90" else "amdgpu_kernelcc"
    module = parse(f"gpu.module @m {{ llvm.func {convention} @k() {{ llvm.return }} }}")
    assert re.search(limit, compile_module(module, chip, block=(32, 2, 1)))


def test_functions_of_other_tools_become_convergent():
    before = """func.func private @elsewhere(f32) -> f32
      func.func @"here {"(%x: f32) -> f32 { return %x : f32 }"""
    body = """%y = func.call @elsewhere(%x) : (f32) -> f32
      %z = func.call @"here {"(%y) : (f32) -> f32
      %r = math.tanh %z : f32"""
    ir = to_llvm_ir(kernel(body, before=before), "gfx942")
    marked = re.findall(r"Function Attrs: convergent\n.* @(.*?)\(", ir)
    assert sorted(marked) == ['"here {"', "elsewhere"]


@pytest.mark.parametrize("vendor", TRIPLES)
def test_data_layouts_are_llvms(vendor):
    assert f'"{DATA_LAYOUTS[vendor]}"' in run_tool("opt", "-S", f"-mtriple={TRIPLES[vendor]}")
