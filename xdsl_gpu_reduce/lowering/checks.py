"""The reductions that we refuse for what they are, wherever they stand."""

from xdsl.dialects.builtin import IntegerType
from xdsl.ir import Operation

from xdsl_gpu_reduce.analysis.functions import CallGraph
from xdsl_gpu_reduce.dialects import gpu
from xdsl_gpu_reduce.errors import Refusal
from xdsl_gpu_reduce.ir.types import element_type, word_count
from xdsl_gpu_reduce.lowering.encoding import is_supported

MAX_WORDS = 2048

_CROSS_LANE = ("gpu.barrier", "gpu.shuffle", "gpu.all_reduce", "gpu.subgroup_reduce")


def check_reduction(op: gpu.ReduceOp) -> None:
    type = op.results[0].type
    if op.kind in ("min", "max"):
        is_integer = isinstance(element_type(type), IntegerType)
        unsaid = "signedness" if is_integer else "what a NaN does"
        choices = [f"{op.kind}{end}" for end in (("si", "ui") if is_integer else ("numf", "imumf"))]
        raise Refusal(
            f"has the old kind `{op.kind}`, which does not say {unsaid}; "
            f"use `{choices[0]}` or `{choices[1]}`",
            op,
        )
    if not is_supported(type):
        raise Refusal(f"cannot be lowered for {type}; use integers, f16, bf16, f32 or f64", op)
    if word_count(type) > MAX_WORDS:
        raise Refusal(f"reduces {type}, past the limit of {32 * MAX_WORDS} bits; split it", op)


def check_body(op: gpu.AllReduceOp, graph: CallGraph) -> None:
    """Threads run a body, and what it calls, in no fixed company."""
    pending, seen = list(op.regions), set[Operation]()
    while pending:
        for inner in pending.pop().walk():
            if inner.name in _CROSS_LANE or inner.name.startswith(("amdgpu.", "rocdl.", "nvvm.")):
                raise Refusal("is in the body of a gpu.all_reduce; move it out", inner)
            if (callee := graph.callee.get(inner)) and callee not in seen:
                seen.add(callee)
                pending += callee.regions
