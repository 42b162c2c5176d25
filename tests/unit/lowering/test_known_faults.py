"""Right values for kernels that MLIR 22 gets wrong, or that an earlier lowering did."""

import re

import ml_dtypes
import numpy as np
import pytest

from support.kernels import (
    all_reduce,
    barriers,
    below,
    kernel,
    lowered,
    numbers,
    results,
    run,
    subgroup_reduce,
    under,
)
from support.values import Type
from xdsl_gpu_reduce import LowerGpuSubgroupReducePass, Refusal, lower, parse

IDS = np.arange(128, dtype=np.int32)
FIRST_NON_ZERO = """%r = gpu.all_reduce %x uniform {
  ^bb0(%lhs: i32, %rhs: i32):
    %zero = arith.constant 0 : i32
    %empty = arith.cmpi eq, %lhs, %zero : i32
    %first = arith.select %empty, %rhs, %lhs : i32
    gpu.yield %first : i32
  } : (i32) -> i32"""
TWICE = f"""%r = scf.for %i = %c0 to %c2 step %c1 iter_args(%so_far = %x) -> (i32) {{
    {all_reduce(operand="%so_far", result="%next")}
    scf.yield %next : i32
  }}"""
ODD = "%low = arith.andi %t, %c1 : index\n%if = arith.cmpi eq, %low, %c1 : index"
RUNNING_MAXIMUM = f"""%least = arith.constant dense<0xFF800000> : vector<2xf32>
  %own = arith.maximumf %least, %x : vector<2xf32>
  {subgroup_reduce("maximumf", "vector<2xf32>", "%own")}"""
CALLEE = f"""func.func @total(%v: i32) -> i32 {{
    {all_reduce(operand="%v")}
    return %r : i32
  }}"""


def case(name, chip, lanes, body, values, right, type="i32", functions=""):
    return pytest.param(chip, lanes, body, values, right, type, functions, id=name)


CASES = [
    case("three waves", "gfx942", 64, all_reduce(), numbers(192), 18528),
    case("a block of 20", "gfx942", 64, all_reduce(), numbers(20), 210),
    case("three warps", "sm_80", 32, all_reduce(), numbers(96), 4656),
    case(
        "bounds check", "gfx942", 64, under(below(100), all_reduce(result="%inner")),
        numbers(128), np.where(IDS < 100, 5050, IDS + 1),
    ),
    case("f16", "sm_80", 32, all_reduce(type="f16"), np.float16(IDS[:64] % 4), 96, "f16"),
    case(
        "callee", "sm_80", 32, "%r = func.call @total(%x) : (i32) -> i32",
        numbers(64), 2080, functions=CALLEE,
    ),
    case(
        "uniform if", "sm_80", 32, under(below(65, "%n"), all_reduce("maxsi", result="%inner")),
        IDS[:64] - 100, -37,
    ),
    case("loop", "sm_80", 32, TWICE, np.ones(64, np.int32), 4096),
    case("ordered body", "sm_80", 32, FIRST_NON_ZERO, IDS[:64], 1),
    case(
        "clusters of 32", "gfx942", 64, subgroup_reduce(cluster=(32, 1)),
        numbers(64), [528] * 32 + [1552] * 32,
    ),
    case(
        "across halves", "gfx1100", 64, subgroup_reduce(cluster=(2, 32)),
        numbers(64), 2 * (IDS[:64] % 32) + 34,
    ),
    case(
        "dense infinity", "sm_80", 32, RUNNING_MAXIMUM,
        np.float32([[-i - 1, i] for i in range(32)]), [-1, 31], "vector<2xf32>",
    ),
    case(
        "odd lanes", "sm_80", 32, under(ODD, subgroup_reduce(result="%inner")),
        IDS[:32], np.where(IDS % 2, 256, IDS)[:32],
    ),
    case(
        "f64", "sm_80", 32, subgroup_reduce(type="f64"),
        2.0**40 + IDS[:32], 35184372089328, "f64",
    ),
    case("wave32", "gfx1100", 32, subgroup_reduce(), numbers(32), 528),
    case("unsigned", "sm_80", 32, subgroup_reduce("minui"), (IDS - 16 * (IDS < 16))[:32], 16),
    case("partial wave", "gfx942", 64, subgroup_reduce("minsi"), IDS[:40] + 5, 5),
    case(
        "vector", "gfx942", 64, subgroup_reduce(type="vector<2xf32>"),
        np.float32([[i, 1] for i in range(64)]), [2016, 64], "vector<2xf32>",
    ),
]  # fmt: skip


@pytest.mark.parametrize("known", [True, False], ids=["known", "unknown"])
@pytest.mark.parametrize(("chip", "lanes", "body", "values", "right", "type", "functions"), CASES)
def test_value(chip, lanes, body, values, right, type, functions, known):
    values = values.astype(np.int32) if type == "i32" else values
    text = kernel(body, type, len(values) if known else None, functions)
    got = run(text, values, chip, lanes)
    np.testing.assert_array_equal(got, np.broadcast_to(right, got.shape))


def test_a_divergent_exclusive_scan_over_clusters_that_the_block_leaves_one_lane():
    scan = (
        "%inner = collective.scan subgroup add %x exclusive(%x) cluster(size = 4, stride = 4) : i32"
    )
    assert run(kernel(under(below(3), scan), block=4), numbers(4), "gfx900").tolist() == [
        1,
        2,
        3,
        4,
    ]


def test_fused_values_whose_readback_scatters():
    body = f"""%negative = arith.negf %x : bf16
      {all_reduce("add", "bf16", "%x", "%a")}
      {all_reduce("add", "bf16", "%negative", "%b")}
      %r = arith.subf %a, %b : bf16"""
    module = lowered(kernel(body, "bf16"), "gfx90a", assume_full_subgroups=True)
    values = (np.arange(640) % 10 == 0).astype(ml_dtypes.bfloat16)
    assert set(results(module, values, "gfx90a", block=(64, 5, 2)).tolist()) == {128}


def test_fusion_in_the_entry_block_beside_a_hoisted_reduction():
    body = f"""{all_reduce(result="%sum")}{all_reduce("maxsi", result="%top")}
      %both = arith.addi %sum, %top : i32
      {below(10)}
      %r = scf.if %if -> (i32) {{
        %some = scf.for %i = %c0 to %c1 step %c1 iter_args(%v = %both) -> (i32) {{
          {all_reduce(operand="%v", result="%next")}
          scf.yield %next : i32
        }}
        scf.yield %some : i32
      }} else {{
        scf.yield %both : i32
      }}"""
    assert run(kernel(body), numbers(40), "generic", 32).tolist() == [8600] * 10 + [860] * 30


@pytest.mark.parametrize("chip", ["gfx900", "gfx942", "gfx1100"])
@pytest.mark.parametrize("size", [8, 24, 72, 200])
def test_a_body_never_sees_the_zero_that_dpp_reads_from_a_missing_lane(chip, size):
    text = kernel(all_reduce("blocks", Type("i32")), block=size)
    assert set(run(text, numbers(size) + 1, chip)) == {3}


def test_bodies_that_differ_only_in_a_type_are_kept_apart():
    def wrapping_sum(bits):
        return f"""%s{bits} = gpu.all_reduce %x {{
          ^bb0(%a: i32, %b: i32):
            %sum = arith.addi %a, %b : i32
            %low = arith.trunci %sum : i32 to i{bits}
            %wide = arith.extui %low : i{bits} to i32
            gpu.yield %wide : i32
          }} : (i32) -> i32
        """

    body = wrapping_sum(8) + wrapping_sum(16) + "%r = arith.subi %s16, %s8 : i32"
    assert set(run(kernel(body, block=128), numbers(128), "sm_90")) == {8256 - 8256 % 256}


def on_indices(operand, name):
    return f"""collective.reduce workgroup {operand} : index {{
      ^bb0(%a: index, %b: index):
        %both = arith.{name} %a, %b : index
        gpu.yield %both : index
      }}"""


def test_a_barrier_counts_flags_of_type_index():
    body = f"""{below(40)}
      %flag = arith.select %if, %c1, %c0 : index
      %count = {on_indices("%flag", "addi")}
      %r = arith.index_cast %count : index to i32"""
    assert set(run(kernel(body, block=128), numbers(128), "sm_90")) == {40}


@pytest.mark.parametrize(
    ("reduction", "right"),
    [
        ("%i = collective.scan workgroup maxsi %t : index", IDS[:40]),
        ("%v, %i = collective.arg_reduce workgroup maxsi %x, %t : i32, index", 39),
        (f"%i = {on_indices('%t', 'maxsi')}", 39),
    ],
    ids=["kind", "arg_reduce", "body"],
)
def test_padding_does_not_depend_on_the_width_of_index(reduction, right):
    inner = f"{reduction}\n%inner = arith.index_cast %i : index to i32"
    module = lowered(kernel(under(below(40), inner), block=128), "sm_90")
    assert not re.search(r"\d{10} : index", str(module))
    assert (results(module, numbers(128), "sm_90")[:40] == right).all()


def test_threads_that_returned_go_through_a_vendor_barrier_in_a_callee():
    callee = """func.func private @sync() {
        "nvvm.barrier0"() : () -> ()
        return
      }"""
    body = f"""{below(64)}
      cf.cond_br %if, ^on, ^off
    ^off:
      gpu.return
    ^on:
      func.call @sync() : () -> ()
      {all_reduce()}"""
    got = run(kernel(body, block=128, functions=callee), numbers(128), "sm_90")
    assert got.tolist() == [2080] * 64 + [1] * 64


def llvm_kernel(name, body, more=""):
    return f"""llvm.func @{name}(%x: i32, %out: !llvm.ptr<1>{more}) attributes {{gpu.kernel}} {{
        %t = "nvvm.read.ptx.sreg.tid.x"() : () -> i32
        {body}
        llvm.return
      }}"""


STORED_SUM = all_reduce(operand="%t") + "llvm.store %r, %out : i32, !llvm.ptr<1>"


def test_each_thread_has_its_own_copy_of_an_argument_passed_by_value():
    body = f"""llvm.store %t, %copy : i32, !llvm.ptr
      %own = llvm.load %copy : !llvm.ptr -> i32
      %odd = arith.trunci %own : i32 to i1
      scf.if %odd {{ {subgroup_reduce()} }}"""
    function = llvm_kernel("k", body, ", %copy: !llvm.ptr {llvm.byval = i32}")
    with pytest.raises(Refusal, match="only some lanes"):
        lowered(f"gpu.module @m {{ {function} }}", "generic", 32)


def test_an_llvm_global_counts_as_workgroup_memory():
    text = f"""gpu.module @m {{
      llvm.mlir.global internal @all() {{addr_space = 3 : i32}} : !llvm.array<12288 x i32>
      {llvm_kernel("k", "%all = llvm.mlir.addressof @all : !llvm.ptr<3> " + STORED_SUM)}
    }}"""
    with pytest.raises(Refusal, match="already takes 49,152"):
        lowered(text, "sm_90")


def test_workgroup_memory_from_an_unknown_op_leaves_no_room_to_spare():
    def buffer(first):
        text = str(lowered(kernel(first + all_reduce(uniform="uniform"), block=256), "sm_90"))
        return int(re.search(r"workgroup\(%\S+ ?: memref<(\d+)x", text)[1])

    group = "!nvgpu.mbarrier.group<memorySpace = #gpu.address_space<workgroup>>"
    dynamic = "%all = gpu.dynamic_shared_memory : memref<?xi8, #gpu.address_space<workgroup>>\n"
    assert buffer(f'%group = "nvgpu.mbarrier.create"() : () -> {group}\n') == buffer(dynamic)
    assert buffer(dynamic) < buffer("")


def test_llvm_kernels_that_share_a_buffer_do_not_wait_for_each_other():
    text = f"gpu.module @m {{ {llvm_kernel('a', STORED_SUM)} {llvm_kernel('b', STORED_SUM)} }}"
    assert barriers(lowered(text, "sm_90", tune="latency")) == 2


@pytest.mark.parametrize("size", [8, 96])
def test_our_own_member_masks_on_two_paths_are_not_taken_to_be_shared(size):
    arms = [subgroup_reduce("mul", result=f"%{name}") for name in "ab"]
    body = f"""{below(3)}
      %either = scf.if %if -> i32 {{ {arms[0]} scf.yield %a : i32 }}
        else {{ {arms[1]} scf.yield %b : i32 }}
      {under("", all_reduce(operand="%either", result="%inner"))}"""
    module = parse(kernel(body, block=size))
    right = results(module, numbers(size), "sm_90").tolist()
    LowerGpuSubgroupReducePass("sm_90").apply(None, module)
    lower(module, "sm_90")
    assert results(module, numbers(size), "sm_90").tolist() == right


OWN_VOTE = """%all = arith.constant -1 : i32
  %odd = arith.trunci %x : i32 to i1
  %votes = nvvm.vote.sync ballot %all, %odd -> i32
"""


@pytest.mark.parametrize("chip", ["sm_90", "generic"])
@pytest.mark.parametrize("size", [32, 96])
@pytest.mark.parametrize("place", ["beside", "earlier block", "callee"])
def test_a_member_mask_does_not_wait_for_threads_that_returned(place, size, chip):
    vote = {
        "beside": OWN_VOTE,
        "earlier block": f"{OWN_VOTE} cf.br ^last\n^last:",
        "callee": "%votes = func.call @vote(%x) : (i32) -> i32",
    }[place]
    body = f"""{below(8)}
      cf.cond_br %if, ^on, ^off
    ^off:
      gpu.return
    ^on:
      {vote}
      {all_reduce(operand="%votes")}"""
    callee = f"func.func private @vote(%x: i32) -> i32 {{ {OWN_VOTE} return %votes : i32 }}"
    module = lowered(kernel(body, block=size, functions=callee), chip)
    assert results(module, numbers(size), "sm_90").tolist() == [8 * 0x55] * 8 + [1] * (size - 8)
