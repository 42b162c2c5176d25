"""What cannot be lowered is refused with its place and cause, and the module stays as it was."""

import re

import pytest

from support.ir_text import parse_as_xdsl_opt, printed
from support.kernels import all_reduce, below, count, kernel, subgroup_reduce, under
from xdsl_gpu_reduce import BreakDownGpuSubgroupReducePass, Refusal, lower, parse
from xdsl_gpu_reduce.passes import (
    LowerGpuAllReducePass,
    LowerGpuSubgroupIdsPass,
    LowerGpuSubgroupReducePass,
)

ALL, SUBGROUP, IDS = LowerGpuAllReducePass, LowerGpuSubgroupReducePass, LowerGpuSubgroupIdsPass
SM_90, GFX942 = '[#nvvm.target<chip = "sm_90">]', '[#rocdl.target<chip = "gfx942">]'
BOTH = f"{SM_90[:-1]}, {GFX942[1:]}"


def function(body):
    return f"func.func @f(%x: i32) -> i32 {{\n{body}\nreturn %r : i32\n}}"


def irreducible(reduction):
    return f"""{below(5)}
      cf.cond_br %if, ^a, ^b
    ^a:
      {reduction}
      cf.br ^b
    ^b:
      cf.cond_br %if, ^a, ^end
    ^end:
      {COPY}"""


def in_parallel(reduction):
    return f"scf.parallel (%i) = (%c0) to (%c3) step (%c1) {{ {reduction} }}\n{COPY}"


BARRIER_IN_BODY = """%r = gpu.all_reduce %x {
  ^bb0(%lhs: i32, %rhs: i32):
    gpu.barrier
    gpu.yield %lhs : i32
  } : (i32) -> i32"""
CALL = "%r = func.call @f(%x) : (i32) -> i32"
RECURSIVE = function(all_reduce(result="%sum") + CALL.replace("%x", "%sum"))
CALL_IN_BODY = BARRIER_IN_BODY.replace("gpu.barrier", "%0 = func.call @f(%lhs) : (i32) -> i32")
AFFINE = f"""func.func @f(%x: i32, %n: index) -> i32 {{
    %end = arith.addi %n, %n : index
    "affine.parallel"(%end) <{{
      lowerBoundsMap = affine_map<() -> (0)>, lowerBoundsGroups = dense<1> : tensor<1xi32>,
      upperBoundsMap = affine_map<()[s0] -> (s0)>, upperBoundsGroups = dense<1> : tensor<1xi32>,
      reductions = [], steps = [1]
    }}> ({{ ^bb0(%i: index): "affine.yield"() : () -> () }}) : (index) -> ()
    {all_reduce()}
    return %r : i32
  }}"""
LOADED_BOUND = under(
    below(9),
    """%bound = arith.index_cast %x : i32 to index
    %inner = func.call @f(%x, %bound) : (i32, index) -> i32""",
)
COPY = "%r = arith.addi %x, %x : i32"
EXIT = """%odd = arith.trunci %x : i32 to i1
  scf.if %odd { "nvvm.exit"() : () -> () }
"""
VOTE = "%votes = nvvm.vote.sync ballot %all, %odd -> i32"
TWO_ARMS = f"""%all = arith.constant -1 : i32
  %odd = arith.trunci %x : i32 to i1
  scf.if %odd {{ {VOTE} }} else {{ {VOTE} }}"""
# Each of these could be lowered, so a pass that did not plan ahead would leave a trace.
FINE = all_reduce(result="%a", uniform="uniform") + subgroup_reduce(result="%b", cluster=(2, 1))

REFUSALS = {
    "old integer kind": (ALL(), kernel(all_reduce("max")), "`maxsi` or `maxui`"),
    "old float kind": (ALL(), kernel(all_reduce("min", "f32"), "f32"), "`minnumf` or `minimumf`"),
    "type": (ALL(), kernel(all_reduce(type="f80"), "f80"), "cannot be lowered for f80"),
    "width": (
        SUBGROUP("sm_90"),
        kernel(subgroup_reduce(type="vector<4096xi32>"), "vector<4096xi32>"),
        "past the limit of 65536 bits",
    ),
    "memory": (
        ALL("sm_90"), kernel(all_reduce(type="i32768"), "i32768"), "bytes of workgroup memory",
    ),
    "block": (ALL(), kernel(all_reduce(), block=(64, 32)), "block of 64 x 32 x 1 threads"),
    "false promise": (
        ALL("sm_90", assume_full_subgroups=True), kernel(all_reduce(), block=40), "do not fill",
    ),
    "barrier in a body": (ALL(), kernel(FINE + BARRIER_IN_BODY), "'gpu.barrier' is in the body"),
    "unknown op in a body": (
        ALL(),
        kernel(FINE + BARRIER_IN_BODY.replace("gpu.barrier", '"test.op"() : () -> ()')),
        "'test.op' is in the body of a gpu.all_reduce, and is not known",
    ),
    "irreducible": (
        ALL(), kernel(FINE + irreducible(all_reduce(result="%s"))), r"second entry at \S+:\d+:\d+",
    ),
    "irreducible for votes": (
        SUBGROUP("sm_90"), kernel(FINE + irreducible(subgroup_reduce(result="%s"))), "irreducible",
    ),
    "unknown region": (
        ALL(), kernel(FINE + in_parallel(all_reduce(result="%s"))), "through the 'scf.parallel' at",
    ),
    "unknown region for a ballot": (
        SUBGROUP("gfx942"), kernel(in_parallel(subgroup_reduce(result="%s"))), "'scf.parallel'",
    ),
    "call in body": (ALL(), kernel(CALL_IN_BODY, functions=function(all_reduce())), "in the body"),
    "affine symbol": (ALL(), kernel(LOADED_BOUND, functions=AFFINE), "would lose its symbols"),
    "thread exit": (ALL(), kernel(EXIT + all_reduce()), "end at the 'nvvm.exit' at"),
    "thread exit in a callee": (
        SUBGROUP("sm_90"),
        kernel(CALL + subgroup_reduce(result="%s"), functions=function(EXIT + COPY)),
        "end at the 'nvvm.exit' at",
    ),
    "skipped barrier with an id": (
        ALL("sm_90"),
        kernel(under(below(32), f"nvvm.barrier id = %x\n{all_reduce(result='%inner')}")),
        "'nvvm.barrier' may be skipped by threads",
    ),
    "one mask in two arms": (
        ALL("sm_90"),
        kernel(under(below(40), f"{TWO_ARMS}\n{all_reduce(result='%inner')}")),
        r"member mask of the one at .+, on another path",
    ),
    "no caller": (ALL(), kernel(FINE + COPY, functions=function(all_reduce())), "has no caller"),
    "recursion": (ALL(), kernel(CALL, functions=RECURSIVE), "is recursive"),
    "no size": (SUBGROUP(), kernel(FINE + subgroup_reduce()), "pass subgroup-size or chip"),
    "no size for ids": (IDS(), kernel(f"%s = gpu.subgroup_id : index\n{COPY}"), "subgroup-size"),
    "cluster too wide": (
        SUBGROUP("sm_80"),
        kernel(FINE + subgroup_reduce(cluster=(16, 4))),
        "span 64 lanes, more than the subgroup size 32",
    ),
    "divergent on generic": (
        SUBGROUP(subgroup_size=32),
        kernel(FINE + under(below(9), subgroup_reduce(result="%inner"))),
        "only some lanes because of the 'scf.if'.*pass a chip",
    ),
    "other chip": (ALL("gfx942"), kernel(all_reduce(), targets=SM_90), "contradicts chip=gfx942"),
    "other size": (
        ALL(subgroup_size=32), kernel(all_reduce(), targets=GFX942), "contradicts subgroup-size=32",
    ),
    "two targets": (ALL(), kernel(all_reduce(), targets=BOTH), "targets sm_90 and gfx942"),
    "unknown target": (
        ALL(), kernel(all_reduce(), targets=SM_90.replace("90", "60")), "unknown chip 'sm_60'",
    ),
}  # fmt: skip


@pytest.mark.parametrize(("lowering", "text", "cause"), REFUSALS.values(), ids=REFUSALS)
def test_refusal(lowering, text, cause):
    module = parse(text) if EXIT in text else parse_as_xdsl_opt(text)
    before = printed(module, print_debuginfo=True)
    with pytest.raises(Refusal, match=cause) as refusal:
        lowering.apply(None, module)
    assert re.fullmatch(r"(\S+:\d+:\d+|@kernel, .*): error: '[\w.]+' .*", str(refusal.value))
    assert printed(module, print_debuginfo=True) == before
    assert module.is_ancestor(refusal.value.op)


def test_threads_may_exit_behind_a_reduction():
    module = parse(kernel(all_reduce() + EXIT))
    lower(module, "sm_90")
    assert not count(module, "gpu.all_reduce")


def test_lower_undoes_its_first_pass_if_its_second_refuses():
    guarded = under(below(9), "%inner = func.call @f(%x) : (i32) -> i32")
    body = guarded + subgroup_reduce(result="%s", cluster=(16, 4))
    module = parse_as_xdsl_opt(kernel(body, functions=function(all_reduce())))
    before, ops = printed(module, print_debuginfo=True), list(module.walk())
    with pytest.raises(Refusal, match="span 64 lanes") as refusal:
        lower(module, "sm_80")
    assert printed(module, print_debuginfo=True) == before
    assert list(module.walk()) == ops and refusal.value.op in ops
    uses = [use.operation for op in ops for value in op.results for use in value.uses]
    assert all(map(module.is_ancestor, uses))
    lower(module, "gfx942")
    module.verify()


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: ALL("gfx94"), "unknown chip 'gfx94'; did you mean .*gfx942"),
        (lambda: ALL("sm_90:xnack-"), "unknown setting 'xnack-'"),
        (lambda: SUBGROUP("gfx942", 32), "gfx942 has no subgroup size 32; use 64"),
        (lambda: SUBGROUP(subgroup_size=24), "no subgroup size 24"),
        (lambda: BreakDownGpuSubgroupReducePass(0).apply(None, None), "max-bitwidth=0"),
    ],
)
def test_bad_options(make, cause):
    with pytest.raises(Refusal, match=cause):
        make()
