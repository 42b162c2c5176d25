"""The `collective` ops from Python, their located errors, and their way through MLIR."""

import re
from pathlib import Path

import pytest
from xdsl.builder import ImplicitBuilder
from xdsl.dialects import arith
from xdsl.dialects.builtin import ModuleOp, f32, i32
from xdsl.ir import Block, Region

from support.ir_text import printed
from xdsl_gpu_reduce import Refusal, parse, read
from xdsl_gpu_reduce.dialects import collective, gpu
from xdsl_gpu_reduce.toolchain import run_tool

FOLDER = Path(__file__).parents[2] / "filecheck" / "collective"


def sums(i1, f1, i2, f2):
    return arith.AddiOp(i1, i2), arith.AddfOp(f1, f2)


def test_constructors_take_a_kind_a_function_or_a_region():
    block = Block(arg_types=[i32, f32])
    i, f = block.args
    i.name_hint, f.name_hint = "i", "f"
    ready = gpu.build_body(lambda lower, upper: upper, [f32])
    with ImplicitBuilder(block):
        texts = {
            collective.ReduceOp("workgroup", [i, f], sums, commutative=True): (
                "reduce workgroup commutative %i, %f : i32, f32 {"
            ),
            collective.ReduceOp("subgroup", f, ready, size=4): "%f cluster(size = 4) : f32 {",
            collective.ArgReduceOp("subgroup", f, i, gpu.ReductionKind.MAXNUMF, uniform=True): (
                "arg_reduce subgroup maxnumf %f, %i uniform : f32, i32"
            ),
            collective.ScanOp("subgroup", i, "add", exclusive=i, size=2, stride=8): (
                "scan subgroup add %i exclusive(%i) cluster(size = 2, stride = 8) : i32"
            ),
            collective.ScanOp(collective.Scope.WORKGROUP, [i, f], sums): "arith.addf",
            gpu.AllReduceOp(i, arith.MuliOp): "arith.muli",
        }
        gpu.ReturnOp([])
    kernel = gpu.FuncOp("kernel", ([i32, f32], []), Region(block), kernel=True)
    module = ModuleOp([gpu.ModuleOp("kernels", [kernel])])
    module.verify()
    assert len(block.ops) == len(texts) + 1
    for op, text in texts.items():
        assert text in str(op)
    assert printed(parse(printed(module))) == printed(module)


def test_all_five_ops_have_one_interface():
    x, y = Block(arg_types=[i32, i32]).args
    ops = {
        gpu.AllReduceOp(x, arith.MuliOp): (True, None, False, (x,), (), None, 1),
        gpu.SubgroupReduceOp(x, "or", size=4, stride=2): (False, "or", True, (x,), (), 4, 2),
        collective.ReduceOp("subgroup", x, arith.MuliOp, commutative=True): (
            (False, None, True, (x,), (), None, 1)
        ),
        collective.ArgReduceOp("workgroup", x, y, "minui"): (
            (True, "minui", True, (x, y), (), None, 1)
        ),
        collective.ScanOp("subgroup", x, "add", exclusive=y, size=8): (
            (False, "add", True, (x,), (y,), 8, 1)
        ),
    }
    for op, facts in ops.items():
        operands = tuple(op.inputs), tuple(op.starts)
        assert (op.is_workgroup, op.kind, op.is_commutative, *operands, op.size, op.stride) == facts
        assert (op.combiner_body is None) == (op.kind is not None)


@pytest.mark.parametrize("text", (FOLDER / "invalid.mlir").read_text().split("// -----"), ids=len)
def test_an_error_names_the_line_of_the_op(text):
    [reason] = re.findall("// CHECK: (.*)", text)
    with pytest.raises(Refusal) as refusal:
        parse(text, "in.mlir")
    first = str(refusal.value).splitlines()[0]
    assert reason in first
    assert "collective." in text.splitlines()[int(first.split(":")[1]) - 1]


@pytest.mark.needs_mlir
def test_mlir_carries_the_generic_form():
    module = read(FOLDER / "syntax.mlir")
    generic = printed(module, print_generic_format=True)
    back = parse(run_tool("mlir-opt", "--allow-unregistered-dialect", stdin=generic))
    assert back.is_structurally_equivalent(module)
