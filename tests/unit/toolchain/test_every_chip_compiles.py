"""What we emit for each row of the chip table goes through MLIR 22 and LLVM 22."""

import re
from pathlib import Path

import pytest

from support.kernels import MACHINES, all_reduce, below, kernel, lowered, subgroup_reduce, under
from support.values import Type
from xdsl_gpu_reduce.targets.chips import CHIPS
from xdsl_gpu_reduce.toolchain import run_tool, to_assembly, to_llvm_ir
from xdsl_gpu_reduce.toolchain.processors import llvm_flags

pytestmark = pytest.mark.needs_mlir


def sample(divergent=True):
    """Kernels that between them use every move that a chip has."""
    for type, kind in ("f32", "add"), ("f32", "maximumf"), ("i8", "minsi"), ("i64", "add"):
        for block in 256, 100, None:
            yield kernel(all_reduce(kind, type), type, block)
    yield kernel(under(below(9), all_reduce("blocks", Type("i32"), result="%inner")), block=200)
    for type in "vector<8xf32>", "vector<3xbf16>", "vector<3xi1>", "vector<3xi24>", "i128", "f64":
        yield kernel(subgroup_reduce(type=type, cluster=(32, 1)), type, 64)
    yield kernel(subgroup_reduce(type="vector<4xf32>", cluster=(4, 1)), "vector<4xf32>", 64)
    for cluster in (2, 4), (2, 16), (4, 8), (16, 1):
        yield kernel(subgroup_reduce(cluster=cluster))
    if divergent:
        yield kernel(subgroup_reduce(type="f16"), "f16", 128)
        yield kernel(under(below(9), subgroup_reduce(result="%inner")))


def compiled(texts, options, chip, lanes):
    source = "\n".join(
        text.replace("@kernels", f"@m{n}").replace("@kernel", f"@k{n}")
        for n, text in enumerate(texts)
    )
    assembly = to_assembly(to_llvm_ir(str(lowered(source, *options)), chip), chip, lanes)
    assert assembly.count(".entry" if chip.startswith("sm_") else ".amdhsa_kernel ") == len(texts)
    return assembly


@pytest.mark.parametrize(("chip", "lanes"), [each for each in MACHINES if each[0] != "generic"])
def test_each_row(chip, lanes):
    assembly = compiled(list(sample()), (chip, lanes), chip, lanes)
    assert ("_dpp" in assembly) == (chip.startswith("gfx") and chip != "gfx700")
    assert ("redux.sync" in assembly) == (chip.startswith("sm_") and chip != "sm_70")


@pytest.mark.parametrize(
    ("chip", "lanes"), [("sm_80", 32), ("gfx942", 64), ("gfx1100", 32), ("gfx1100", 64)]
)
def test_generic_output(chip, lanes):
    assembly = compiled(list(sample(divergent=False)), (), chip, lanes)
    assert "shfl.sync" in assembly or "ds_bpermute" in assembly


def test_llvm_knows_every_name_in_the_table():
    for chip in CHIPS.keys() - {"generic", "spirv"}:
        assert chip in run_tool("llc", *llvm_flags(chip, None), stdin="")


def test_a_launchs_buffer_is_declared_as_aligned_as_it_is_loaded():
    source = (Path(__file__).parents[3] / "examples" / "sum.mlir").read_text()
    ptx = to_assembly(to_llvm_ir(str(lowered(source, "sm_80")), "sm_80"), "sm_80")
    assert "ld.shared.v4" in ptx
    assert re.findall(r"\.shared \.align (\d+)", ptx) == ["16"]


def optimised_ballots(text):
    """For each ballot that is left after MLIR and LLVM's optimiser, whether it is in a loop."""
    ir = to_llvm_ir(str(lowered(text, "gfx942")), "gfx942")
    ir = run_tool("opt", "-S", "-passes=default<O3>,instnamer", *llvm_flags("gfx942", 64), stdin=ir)
    body = ir[ir.index("amdgpu_kernel") :].partition("{\n")[2].partition("\n}")[0]
    blocks = {block.partition(":")[0]: block for block in body.split("\n\n")}

    def repeats(name):
        found, pending = set(), [name]
        while pending:
            new = set(re.findall(r"label %([-\w.]+)", blocks[pending.pop()])) - found
            found |= new
            pending += new
        return name in found

    return [repeats(name) for name, block in blocks.items() if "amdgcn.ballot" in block]


@pytest.mark.parametrize("reduce", [subgroup_reduce(), "%r = func.call @f(%x) : (i32) -> i32"])
def test_reductions_in_two_arms_that_look_alike_stay_apart(reduce):
    arm = f"{{\n{reduce}\nscf.yield %r : i32\n}}"
    callee = f"func.func private @f(%x: i32) -> i32 {{\n{subgroup_reduce()}\nreturn %r : i32\n}}"
    body = f"{below(40)}\n%s = scf.if %if -> (i32) {arm} else {arm}"
    text = kernel(f"{body}\n%r = arith.addi %s, %x : i32", block=64, functions=callee)
    assert optimised_ballots(text) == [False, False]


PROBE = """%probe = memref.load %in[%i] : memref<?xi32>
  %hit = arith.cmpi eq, %probe, %x : i32
  %next = arith.index_cast %probe : i32 to index"""
ON_A_HIT = subgroup_reduce(result="%sum") + "memref.store %sum, %in[%t] : memref<?xi32>"
SEARCHES = {
    "scf": f"""%found = scf.while (%i = %c0) : (index) -> index {{
        {PROBE}
        scf.if %hit {{ {ON_A_HIT} }}
        %go = arith.cmpi ne, %probe, %x : i32
        scf.condition(%go) %next : index
      }} do {{
      ^bb0(%link: index):
        scf.yield %link : index
      }}""",
    "cf": f"""cf.br ^head(%c0 : index)
      ^head(%i: index):
        {PROBE}
        cf.cond_br %hit, ^found, ^latch
      ^found:
        {ON_A_HIT}
        cf.br ^latch
      ^latch:
        cf.cond_br %hit, ^done, ^head(%next : index)
      ^done:""",
}


@pytest.mark.parametrize("search", SEARCHES.values(), ids=SEARCHES)
def test_a_reduction_on_the_way_out_of_a_loop_stays_in_the_loop(search):
    text = kernel(f"{search}\n%r = arith.addi %x, %x : i32", block=64)
    assert optimised_ballots(text) == [True]
