"""Finds kernels in a module, and what each takes from outside."""

from collections.abc import Mapping
from typing import Any

from xdsl.ir import Operation, SSAValue

from xdsl_gpu_reduce.errors import Refusal
from xdsl_gpu_reduce.simulator.execution.kernels import parameter_count
from xdsl_gpu_reduce.simulator.values.attributes import flag, keyword

Given = Mapping[str | int, Any]
"""By a parameter's name or position: a scalar's value, or a memref's shape."""


def kernels_in(module: Operation) -> dict[str, Operation]:
    """Each kernel `gpu.func` by its name, and each `gpu.launch` by its function's.

    Namesakes after the first get `#2`, `#3`, ...
    """
    found: dict[str, Operation] = {}
    counts: dict[str, int] = {}
    pending = [(module, "")]
    while pending:
        op, name = pending.pop()
        name = keyword(op, "sym_name") if op.get_attr_or_prop("sym_name") else name
        if op.name == "gpu.launch" or flag(op, "gpu.kernel") or flag(op, "kernel"):
            counts[name] = counts.get(name, 0) + 1
            found[name if counts[name] == 1 else f"{name}#{counts[name]}"] = op
        else:
            inner = [o for region in op.regions for block in region.blocks for o in block.ops]
            pending += ((o, name) for o in reversed(inner) if o.regions)
    return found


def find_kernel(module: Operation, name: str | None) -> Operation:
    kernels = kernels_in(module)
    if not kernels:
        raise Refusal("the module has no kernel: no `gpu.func ... kernel` and no `gpu.launch`")
    if name is None and len(kernels) == 1:
        return next(iter(kernels.values()))
    if name is None or name.removeprefix("@") not in kernels:
        problem = (
            "the module has several kernels" if name is None else f"no kernel is called {name}"
        )
        names = ", ".join(list(kernels)[:10]) + ", ..." * (len(kernels) > 10)
        raise Refusal(f"{problem}; choose from {names}")
    return kernels[name.removeprefix("@")]


def parameters(kernel: Operation) -> list[SSAValue]:
    """A function's arguments, or what a `gpu.launch` captures, constants aside, as defined."""
    if kernel.name != "gpu.launch":
        return list(kernel.regions[0].blocks[0].args[: parameter_count(kernel)])
    return [value for value in captures(kernel) if not is_constant(value)]


def captures(launch: Operation) -> list[SSAValue]:
    used = {operand for op in launch.regions[0].walk() for operand in op.operands}
    scope = launch
    while (parent := scope.parent_op()) is not None and scope.name != "func.func":
        scope = parent
    defined: list[SSAValue] = []
    for op in scope.walk():
        if not launch.is_ancestor(op):
            defined += op.results
            defined += (arg for region in op.regions for b in region.blocks for arg in b.args)
    return [value for value in defined if value in used]


def is_constant(value: SSAValue) -> bool:
    return isinstance(value.owner, Operation) and value.owner.name == "arith.constant"
