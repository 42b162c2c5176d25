"""A chip's name as MLIR and LLVM want it spelled."""

import re

from xdsl_gpu_reduce.errors import Refusal
from xdsl_gpu_reduce.targets import find_chip, resolve_target
from xdsl_gpu_reduce.targets.chips import Chip, Vendor

TRIPLES = {Vendor.NVIDIA: "nvptx64-nvidia-cuda", Vendor.AMD: "amdgcn-amd-amdhsa"}


def real_chip(name: str) -> Chip:
    chip = find_chip(name)
    if chip.vendor not in TRIPLES:
        raise Refusal(f"'{name}' has no assembly; name a chip such as sm_90 or gfx942")
    return chip


def chipset(chip: Chip) -> str:
    """MLIR's `chipset` takes only version numbers: gfx10-3-generic becomes gfx1030."""
    if family := re.fullmatch(r"(gfx\d+)(?:-(\d))?-generic", chip.name):
        return f"{family[1]}{family[2] or 0}0"
    return chip.name


def llvm_flags(name: str, subgroup_size: int | None) -> list[str]:
    """What `opt` and `llc` need to know about a chip or a target id."""
    chip = real_chip(name)
    lanes = resolve_target(None, name, subgroup_size).subgroup_size
    features = [setting[-1] + setting[:-1] for setting in name.split(":")[1:]]
    if lanes != chip.subgroup_sizes[0]:
        features.append(f"+wavefrontsize{lanes}")
    if chip.name in ("sm_70", "sm_72"):
        # LLVM picks the oldest PTX that has the chip, and `activemask` came later.
        features.append("+ptx62")
    return [
        f"-mtriple={TRIPLES[chip.vendor]}",
        f"-mcpu={chip.name}",
        f"-mattr={','.join(features)}",
    ]
