"""Joins the lowering to the simulator's checker. Neither knows of the other."""

from collections.abc import Iterable

from xdsl.dialects.builtin import ModuleOp

from xdsl_gpu_reduce.checking.arguments import Given
from xdsl_gpu_reduce.checking.harness import names_target
from xdsl_gpu_reduce.checking.report import Report, Verdict
from xdsl_gpu_reduce.checking.sweep import compare
from xdsl_gpu_reduce.passes import lower
from xdsl_gpu_reduce.simulator import Sizes
from xdsl_gpu_reduce.simulator.execution.signatures import kernels_in
from xdsl_gpu_reduce.simulator.machine.faults import Limits
from xdsl_gpu_reduce.simulator.machine.state import Progress
from xdsl_gpu_reduce.targets.chips import DEFAULT_CHIP

__all__ = ["Report", "Verdict", "check", "lowered_copy"]


def lowered_copy(module: ModuleOp, chip: str | None, subgroup_size: int | None) -> ModuleOp:
    """Our lowering, for the chip that the simulator would choose."""
    if chip is None and not any(map(names_target, kernels_in(module).values())):
        chip = DEFAULT_CHIP.name
    copy = module.clone()
    lower(copy, chip, subgroup_size)
    return copy


def check(
    module: ModuleOp,
    lowered: ModuleOp | None = None,
    *,
    kernel: str | None = None,
    chip: str | None = None,
    subgroup_size: int | None = None,
    blocks: Iterable[Sizes] = (),
    grid: Sizes | None = None,
    args: Given | None = None,
    limits: Limits | None = None,
    progress: Progress | None = None,
) -> Report:
    """Says whether `lowered`, by default our own lowering, computes what `module` does.

    `blocks` lists the block sizes or shapes; the default is what the module shows, else a sample.
    `args` fixes scalars and the shapes of dynamic memrefs, by name or position. Neither module is
    changed. Raises `Refusal` for bad input and limits.
    """
    if lowered is None:
        lowered = lowered_copy(module, chip, subgroup_size)
    return compare(
        module,
        lowered,
        kernel=kernel,
        chip=chip,
        subgroup_size=subgroup_size,
        blocks=blocks,
        grid=grid,
        args=args,
        limits=limits,
        progress=progress,
    )
