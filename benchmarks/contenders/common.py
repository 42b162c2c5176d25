"""What the contenders have in common."""

import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from benchmarks.suites import Workload
from xdsl_gpu_reduce.targets import find_chip
from xdsl_gpu_reduce.targets.chips import Vendor
from xdsl_gpu_reduce.toolchain import ToolError

HERE = Path(__file__).parent


@dataclass(frozen=True)
class Variant:
    """One way to write a workload. A contender is credited with its best."""

    kernel: str
    baseline: str
    """The same source, with each reduction replaced by its operand."""


class Contender(Protocol):
    def version(self) -> str:
        """Raises `ToolError` if the contender is not installed."""
        ...

    def variants(self, workload: Workload, chip: str, repeated: bool = False) -> list[Variant]:
        """None if the contender cannot express the workload. `Shape.mlir` explains `repeated`."""
        ...

    def compile(self, sources: dict[str, str], chip: str) -> list[str]:
        """Files of PTX or AMDGCN that hold each source's kernel, named by its key."""
        ...


def is_nvidia(chip: str) -> bool:
    return find_chip(chip).vendor is Vendor.NVIDIA


def lanes(chip: str) -> int:
    return find_chip(chip).subgroup_sizes[0]


def run(*command: str | Path) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True)
    except FileNotFoundError:
        raise ToolError(f"{command[0]} is not on PATH; it comes with the CUDA toolkit") from None
    if done.returncode:
        raise ToolError(f"{command[0]} failed:\n{done.stderr[:2000]}")
    return done.stdout
