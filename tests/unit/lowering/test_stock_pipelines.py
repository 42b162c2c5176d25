"""MLIR's and LLVM's own passes neither copy a barrier or an exchange, nor put one under a branch.

Each op is followed by its line in the lowered text. Unrolling, which may copy them, is off.
"""

import re
from collections import Counter
from random import Random

import pytest

from support.generator import FEATURES, generate
from support.kernels import all_reduce, below, kernel, lowered, subgroup_reduce
from xdsl_gpu_reduce.ir.cfg import postorder
from xdsl_gpu_reduce.ir.printing import to_text
from xdsl_gpu_reduce.targets.chips import CHIPS
from xdsl_gpu_reduce.tools import run_tool

pytestmark = pytest.mark.needs_mlir

TARGETS = {
    "sm_90": ("nvptx64-nvidia-cuda", "convert-gpu-to-nvvm,convert-nvvm-to-llvm"),
    "gfx942": ("amdgcn-amd-amdhsa", "convert-gpu-to-rocdl{chipset=gfx942}"),
}
CONVERGENT = re.compile(
    r"call .*@(f\d*\(|llvm\.nvvm\.(bar|shfl|redux|vote)|llvm\.amdgcn\.(s\.barrier|update\.dpp"
    r"|ds\.swizzle|ds\.bpermute|readlane|ballot|permlane)).*!dbg (!\d+)"
)


def translated(mlir, chip, tidying=""):
    passes = (
        f"{tidying}lower-affine,convert-scf-to-cf,convert-arith-to-llvm,convert-math-to-llvm,"
        f"{TARGETS[chip][1]},convert-vector-to-llvm,convert-arith-to-llvm,convert-ub-to-llvm,"
        f"{tidying}reconcile-unrealized-casts"
    )
    pipeline = f"--pass-pipeline=builtin.module(gpu.module({passes}))"
    printing = ["--mlir-print-local-scope", "--mlir-print-debuginfo"]
    converted = run_tool("mlir-opt", pipeline, *printing, stdin=mlir)
    # mlir-translate skips a gpu.module.
    body = re.search(r"^  gpu\.module [^\n]*\{\n(.*?)^  \}", converted, re.S | re.M)[1]
    scoped = run_tool("mlir-opt", "--ensure-debug-info-scope-on-llvm-func", printing[1], stdin=body)
    return run_tool("mlir-translate", "--mlir-to-llvmir", stdin=scoped)


def optimised(ir, chip):
    flags = ["-O3", "-disable-loop-unrolling", f"-mtriple={TARGETS[chip][0]}", f"-mcpu={chip}"]
    return run_tool("opt", "-S", *flags, stdin=ir)


def sites(ir):
    """The convergent calls in the kernel: the lines of each, and whether every path passes it."""
    locations = dict(re.findall(r"^(!\d+) = (?:distinct )?!DILocation\((.*)\)$", ir, re.M))

    def lines(name):
        caller = re.search(r"inlinedAt: (!\d+)", locations[name])
        return int(re.match(r"line: (\d+)", locations[name])[1]), *(
            lines(caller[1]) if caller else ()
        )

    body = re.search(r"^define [^\n]*@kernel\([^\n]*\n(.*?)^\}", ir, re.S | re.M)[1]
    entry, *rest = re.split(r"^([\w.]+):.*$", body, flags=re.M)
    blocks = {"": entry} | dict(zip(rest[::2], rest[1::2], strict=True))
    following = {label: re.findall(r"label %([\w.]+)", text) for label, text in blocks.items()}
    for label, text in blocks.items():
        calls = [(call[1], lines(call[4])) for call in CONVERGENT.finditer(text)]
        without = following | {label: []}
        around = (other for other in postorder("", without.__getitem__) if other != label)
        is_passed = bool(calls) and not any("  ret " in blocks[other] for other in around)
        yield from ((name, at, is_passed) for name, at in calls if at[0])


def faults(mlir, chip):
    before = list(sites(translated(mlir, chip)))
    tidied = translated(mlir, chip, "canonicalize,cse,control-flow-sink,")
    after = list(sites(optimised(tidied, chip)))
    # MLIR may make several calls of one op, as for the two words of an i64.
    allowed = Counter((name, at) for name, at, _ in before)
    copied = [
        s for s, n in Counter((name, at) for name, at, _ in after).items() if n > max(allowed[s], 1)
    ]
    always = {(name, at) for name, at, is_passed in before if is_passed}
    return copied + [
        (name, at) for name, at, is_passed in after if (name, at) in always and not is_passed
    ]


@pytest.mark.parametrize("chip", TARGETS)
@pytest.mark.parametrize("seed", range(6))
def test_a_generated_kernel(seed, chip):
    rows = [CHIPS[chip]]
    features = FEATURES - {"unknown ops", "private memory"}
    case = generate(Random(f"{chip} {seed}"), ("i16", "i32", "i64", "f32"), (2, 4), rows, features)
    options = case.options | {"chip": chip, "subgroup_size": case.subgroup_size}
    assert not faults(
        to_text(lowered(case.text, lanes=options.pop("subgroup_size"), **options)), chip
    )


@pytest.mark.parametrize("chip", TARGETS)
@pytest.mark.parametrize("op", [all_reduce, subgroup_reduce])
def test_a_call_between_a_guarded_load_and_a_guarded_store(op, chip):
    functions = f"""func.func @f1(%x: i32) -> i32 {{ {op(uniform="uniform")} return %r : i32 }}
      func.func @f(%x: i32) -> i32 {{
        %r = func.call @f1(%x) : (i32) -> i32
        return %r : i32
      }}"""
    body = f"""{below(100)}
      %y = scf.if %if -> i32 {{
        %loaded = memref.load %out[%t] : memref<?xi32>
        scf.yield %loaded : i32
      }} else {{
        scf.yield %x : i32
      }}
      %sum = func.call @f(%y) : (i32) -> i32
      scf.if %if {{ memref.store %sum, %in[%t] : memref<?xi32> }}
      %r = arith.constant 0 : i32"""
    text = to_text(lowered(kernel(body, block=128, functions=functions), chip))
    assert text.count("convergent") == 2
    assert not faults(text, chip)
    if op is all_reduce:  # Without the mark, LLVM does copy the barrier.
        assert faults(text.replace("convergent", "unmarked"), chip)
