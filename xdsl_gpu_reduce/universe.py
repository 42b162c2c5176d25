"""The `xdsl.universe` entry point: names and factories only, as every `xdsl-opt` run imports it."""

from collections.abc import Callable
from importlib import import_module
from importlib.metadata import entry_points

from xdsl.passes import ModulePass
from xdsl.universe import Universe

from xdsl_gpu_reduce.overlay import install
from xdsl_gpu_reduce.overlay.process import collect_garbage_rarely, print_refusals_plainly


def _pass(class_name: str) -> Callable[[], type[ModulePass]]:
    def load() -> type[ModulePass]:
        from xdsl_gpu_reduce.overlay.fast.repeats import patch_repeats

        print_refusals_plainly()
        collect_garbage_rarely()
        patch_repeats()
        return getattr(import_module("xdsl_gpu_reduce.passes"), class_name)

    return load


UNIVERSE = Universe(
    all_passes={
        "lower-gpu-all-reduce": _pass("LowerGpuAllReducePass"),
        "lower-gpu-subgroup-reduce": _pass("LowerGpuSubgroupReducePass"),
        "lower-gpu-subgroup-ids": _pass("LowerGpuSubgroupIdsPass"),
        "break-down-gpu-subgroup-reduce": _pass("BreakDownGpuSubgroupReducePass"),
    }
)

# This cannot wait for a factory, since xDSL reads its own table before ours. `UNIVERSE` exists
# by now, so another plugin that looks at its peers in the same way finds it and does not loop.
install(
    UNIVERSE.all_dialects,
    (
        universe.all_dialects
        for entry in entry_points(group="xdsl.universe")
        if isinstance(universe := entry.load(), Universe)
    ),
)
