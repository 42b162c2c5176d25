"""Small kernels written around a reduction, and ways to lower and run them."""

import numpy as np
import pytest

from xdsl_gpu_reduce import launch, lower, reading
from xdsl_gpu_reduce.ir import verification
from xdsl_gpu_reduce.targets.chips import ROWS

MACHINES = [(chip.name, lanes) for chip in ROWS for lanes in chip.subgroup_sizes]
on_every_row = pytest.mark.parametrize(("chip", "lanes"), MACHINES)
TUNES = [None, "latency", "throughput"]
under_each_tune = pytest.mark.parametrize("tune", TUNES)
on_each_vendor = pytest.mark.parametrize("chip", ["sm_70", "sm_90", "gfx942", "gfx1100"])

BODIES = {
    "last": "gpu.yield %rhs : {t}",
    "first": "gpu.yield %lhs : {t}",
    # Composes x -> a * x + b, kept in the two halves. Any change of order changes the result.
    "compose": """
        %h = arith.constant {half} : {t}
        %m = arith.constant {low} : {t}
        %a1 = arith.shrui %lhs, %h : {t}
        %a2 = arith.shrui %rhs, %h : {t}
        %a = arith.muli %a1, %a2 : {t}
        %ab = arith.muli %a2, %lhs : {t}
        %b = arith.addi %ab, %rhs : {t}
        %top = arith.shli %a, %h : {t}
        %bottom = arith.andi %b, %m : {t}
        %both = arith.ori %top, %bottom : {t}
        gpu.yield %both : {t}""",
    # The first odd value. It branches and divides, so it must see no value but an input.
    "blocks": """
        %two = arith.constant 2 : {t}
        %unused = arith.divui %lhs, %rhs : {t}
        %rest = arith.remui %lhs, %two : {t}
        %odd = arith.trunci %rest : {t} to i1
        cf.cond_br %odd, ^keep, ^pass(%rhs : {t})
      ^keep:
        gpu.yield %lhs : {t}
      ^pass(%other: {t}):
        gpu.yield %other : {t}""",
}

PREAMBLE = """
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c2 = arith.constant 2 : index
    %c3 = arith.constant 3 : index
    %tx = gpu.thread_id x
    %ty = gpu.thread_id y
    %tz = gpu.thread_id z
    %nx = gpu.block_dim x
    %ny = gpu.block_dim y
    %nz = gpu.block_dim z
    %plane = arith.muli %tz, %ny : index
    %line = arith.addi %plane, %ty : index
    %start = arith.muli %line, %nx : index
    %t = arith.addi %start, %tx : index
    %area = arith.muli %nx, %ny : index
    %n = arith.muli %area, %nz : index
"""


def body_of(name, type):
    half = type.bits // 2
    body = BODIES[name].format(t=type, half=half, low=(1 << half) - 1)
    return f"{{\n^bb0(%lhs: {type}, %rhs: {type}):\n{body}\n}}"


def known_block_size(block):
    if block is None:
        return ""
    x, y, z, *_ = *np.atleast_1d(block), 1, 1
    return f"attributes {{known_block_size = array<i32: {x}, {y}, {z}>}}"


def kernel(body, type="i32", block=None, functions="", targets=""):
    """Thread `%t` of `%n` loads `%x`, runs `body`, and stores the `%r` that it defines."""
    return f"""gpu.module @kernels {targets} {{
  {functions}
  gpu.func @kernel(%in: memref<?x{type}>, %out: memref<?x{type}>) kernel
      {known_block_size(block)} {{{PREAMBLE}
    %x = memref.load %in[%t] : memref<?x{type}>
    {body}
    memref.store %r, %out[%t] : memref<?x{type}>
    gpu.return
  }}
}}"""


def all_reduce(kind="add", type="i32", operand="%x", result="%r", uniform=""):
    if kind in BODIES:
        op = f"{operand} {uniform} {body_of(kind, type)}"
    else:
        op = f"{kind} {operand} {uniform} {{}}"
    return f"{result} = gpu.all_reduce {op} : ({type}) -> {type}\n"


def subgroup_reduce(kind="add", type="i32", operand="%x", result="%r", uniform="", cluster=None):
    lanes = "cluster(size = {}, stride = {})".format(*cluster) if cluster else ""
    op = f"gpu.subgroup_reduce {kind} {operand} {uniform} {lanes}"
    return f"{result} = {op} : ({type}) -> {type}\n"


def under(condition, reduction, type="i32"):
    """`reduction` defines `%inner`. `%r` is that where `%if` holds, and `%x` elsewhere."""
    return f"""{condition}
    %r = scf.if %if -> ({type}) {{
      {reduction}
      scf.yield %inner : {type}
    }} else {{
      scf.yield %x : {type}
    }}"""


def below(limit, value="%t"):
    return f"%limit = arith.constant {limit} : index\n%if = arith.cmpi ult, {value}, %limit : index"


def lowered(text, chip=None, lanes=None, **options):
    module = reading.parse(text)
    lower(module, chip, lanes, **options)
    verification.verify(module)
    assert not count(module, "gpu.all_reduce", "gpu.subgroup_reduce")
    return module


def count(module, *names):
    return sum(op.name in names for op in module.walk())


def barriers(module):
    return count(module, "gpu.barrier", "amdgpu.lds_barrier")


def results(module, values, chip=None, lanes=None, block=None):
    """One thread for each value."""
    out = np.ones_like(values)
    launch(module, None, [values, out], block=block or len(values), chip=chip, subgroup_size=lanes)
    return out


def run(text, values, chip=None, lanes=None, block=None):
    return results(lowered(text, chip, lanes), values, chip, lanes, block)


def numbers(size, dtype=np.int32):
    return np.arange(1, size + 1).astype(dtype)
