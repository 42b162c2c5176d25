"""Draws the lane exchanges of a kernel, from the simulator's trace."""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from xdsl_gpu_reduce.checking import lowered_copy
from xdsl_gpu_reduce.checking.arguments import ArgumentMaker, Given
from xdsl_gpu_reduce.checking.harness import Harness, blames_arguments, pair_kernels
from xdsl_gpu_reduce.checking.report import name_blocks
from xdsl_gpu_reduce.checking.sweep import choose_shapes
from xdsl_gpu_reduce.drawing.coverage import Coverage
from xdsl_gpu_reduce.drawing.marks import MarkTracker, marked
from xdsl_gpu_reduce.drawing.rows import lay_out
from xdsl_gpu_reduce.drawing.svg import render
from xdsl_gpu_reduce.errors import Refusal
from xdsl_gpu_reduce.simulator import Sizes, as_shape
from xdsl_gpu_reduce.simulator.execution.signatures import find_kernel
from xdsl_gpu_reduce.simulator.machine.faults import Fault, Limits

__all__ = ["Picture", "draw"]


@dataclass(frozen=True)
class Picture:
    svg: str
    fault: Fault | None
    """If the kernel is wrong in this way, the picture ends where it stopped."""


def draw(
    module: ModuleOp,
    lowered: ModuleOp | None = None,
    *,
    kernel: str | None = None,
    chip: str | None = None,
    subgroup_size: int | None = None,
    block: Sizes | None = None,
    grid: Sizes | None = None,
    subgroup: int = 0,
    args: Given | None = None,
    limits: Limits | None = None,
) -> Picture:
    """Draws one subgroup of the first block of `lowered`, by default our lowering of `module`.

    The block defaults to what the module shows, else to four subgroups.
    """
    op, limits = find_kernel(module, kernel), limits or Limits()
    if lowered is None:
        lowered = lowered_copy(module, chip, subgroup_size)
    pairing = pair_kernels(*marked(module, lowered), kernel, chip, subgroup_size)[0]
    size = pairing.subgroup_size
    blocks, grids = (
        choose_shapes(op, what, [] if asked is None else [as_shape(asked)])
        for what, asked in (("block", block), ("grid", grid))
    )
    shapes = (*blocks, (4 * size, 1, 1))[0], (*grids, (1, 1, 1))[0]
    harness = Harness(*shapes, limits, max_blocks=1, make_tracker=MarkTracker)
    if not 0 <= subgroup * size < harness.threads:
        raise Refusal(f"a block of {harness.threads} threads has no subgroup {subgroup}")
    launchers = pairing.launchers()
    source = harness.first_run(
        launchers[0], ArgumentMaker(launchers[0], args or {}, limits), harness.threads
    )
    if blames_arguments(source.fault):
        raise Refusal(f"the made-up arguments do not suit; set --arg or --block\n{source.fault}")
    run = harness.run(launchers[1], source.arguments, traced=lambda event: True)
    lanes = range(subgroup * size, (subgroup + 1) * size)
    rows = lay_out(run.trace, Coverage(source.tracker, run.tracker), lanes)
    if not rows and not run.fault:
        raise Refusal(f"exchanges nothing in subgroup {subgroup}, so there is nothing to draw", op)
    title = f"{pairing.title}, {name_blocks([harness.block])}"
    if harness.threads > size:
        title += f", subgroup {subgroup} of {-(-harness.threads // size)}"
    return Picture(render(title, rows, size, str(run.fault or "")), run.fault)
