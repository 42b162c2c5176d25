"""A chip, and the rest of a module's target, as MLIR and LLVM want them spelled."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, IntegerAttr, StringAttr
from xdsl.ir import Attribute, Operation
from xdsl.utils.hints import isa

from xdsl_gpu_reduce.dialects import nvvm, rocdl
from xdsl_gpu_reduce.dialects.target import GpuTargetAttr
from xdsl_gpu_reduce.errors import Refusal
from xdsl_gpu_reduce.targets import find_chip, resolve_target
from xdsl_gpu_reduce.targets.chips import Chip, Vendor

TRIPLES = {Vendor.NVIDIA: "nvptx64-nvidia-cuda", Vendor.AMD: "amdgcn-amd-amdhsa"}
DATA_LAYOUTS = {
    Vendor.NVIDIA: "e-p6:32:32-i64:64-i128:128-i256:256-v16:16-v32:32-n16:32:64",
    Vendor.AMD: "e-m:e-p:64:64-p1:64:64-p2:32:32-p3:32:32-p4:64:64-p5:32:32-p6:32:32"
    "-p7:160:256:256:32-p8:128:128:128:48-p9:192:256:256:32-i64:64-v16:16-v24:32-v32:32-v48:64"
    "-v96:128-v192:256-v256:256-v512:512-v1024:1024-v2048:2048-n32:64-S32-A5-G1-ni:7:8:9",
}
"""LLVM 22's. MLIR needs them to align accesses, and does not derive them from the triple."""

_PTXAS_OPTIONS = "ptxas-cmd-options"
_TARGETS = {Vendor.NVIDIA: nvvm.TargetAttr, Vendor.AMD: rocdl.TargetAttr}
_FLAGS = {
    Vendor.NVIDIA: {"fast", "ftz", _PTXAS_OPTIONS},
    Vendor.AMD: {"fast", "daz", "finite_only", "unsafe_math", "unsafe_sqrt", "wave64", "no_wave64"},
}


@dataclass(frozen=True)
class Settings:
    """What a `#nvvm.target` or `#rocdl.target` says besides the chip."""

    level: int = 3
    """Of optimisation. MLIR's default, 2, cannot be told from no setting, and so becomes 3."""
    features: tuple[str, ...] = ()
    code_object_version: int = 6
    flags: frozenset[str] = frozenset()
    libraries: tuple[str, ...] = ()
    ptxas_options: tuple[str, ...] = ()


NO_SETTINGS = Settings()


def declared_targets(module: Operation, chip: Chip) -> list[GpuTargetAttr]:
    """The targets of a `gpu.module` that are for the vendor of `chip`."""
    targets, kind = module.get_attr_or_prop("targets"), _TARGETS.get(chip.vendor, ())
    return [t for t in targets if isinstance(t, kind)] if isa(targets, ArrayAttr) else []


def common_settings(modules: Iterable[Operation], chip: Chip) -> Settings:
    """The settings on which the targets of all these `gpu.module` ops agree."""
    found = {_settings(t, chip, op): op for op in modules for t in declared_targets(op, chip)}
    if len(found) > 1:
        message = "has a target with other settings than an earlier one; compile one at a time"
        raise Refusal(message, list(found.values())[1])
    return next(iter(found), NO_SETTINGS)


def _settings(target: GpuTargetAttr, chip: Chip, module: Operation) -> Settings:
    def strings(attribute: Attribute | None, what: str) -> tuple[str, ...]:
        if attribute is not None and not isa(attribute, ArrayAttr[StringAttr]):
            raise Refusal(f"has a target whose {what} is not a list of strings", module)
        return tuple(each.data for each in attribute or ())

    given = target.settings.data
    if "triple" in given:
        only = TRIPLES[chip.vendor]
        raise Refusal(f"targets the triple {given['triple']}; only {only} is supported", module)
    value = given.get("flags")
    flags = (value if isinstance(value, DictionaryAttr) else DictionaryAttr({})).data
    if unknown := sorted(flags.keys() - _FLAGS[chip.vendor]):
        known = ", ".join(sorted(_FLAGS[chip.vendor]))
        raise Refusal(f"has the unknown target flag '{unknown[0]}'; the flags are {known}", module)
    abi = value.data if isinstance(value := given.get("abi"), StringAttr) else "600"
    if abi not in ("400", "500", "600"):
        raise Refusal(f"targets the ABI '{abi}'; LLVM 22 has 400, 500 and 600", module)
    libraries = strings(given.get("link"), "`link`")
    if missing := [path for path in libraries if not os.path.isfile(path)]:
        raise Refusal(f"links '{missing[0]}', but there is no such file", module)
    return Settings(
        level=value.value.data if isa(value := given.get("O"), IntegerAttr) else 3,
        features=tuple(filter(None, map(str.strip, target.features.split(",")))),
        code_object_version=int(abi) // 100,
        flags=frozenset(flags),
        libraries=tuple(map(os.path.abspath, libraries)),
        ptxas_options=strings(flags.get(_PTXAS_OPTIONS), f"`{_PTXAS_OPTIONS}`"),
    )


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


def llvm_flags(name: str, subgroup_size: int | None, settings: Settings = NO_SETTINGS) -> list[str]:
    """What `opt` and `llc` need to know about a chip or a target id."""
    chip = real_chip(name)
    lanes = resolve_target(None, name, subgroup_size).subgroup_size
    features = [*settings.features, *(each[-1] + each[:-1] for each in name.split(":")[1:])]
    if lanes != chip.subgroup_sizes[0]:
        features.append(f"+wavefrontsize{lanes}")
    if chip.name in ("sm_70", "sm_72"):
        # LLVM picks the oldest PTX that has the chip, and `activemask` came later.
        features.append("+ptx62")
    flags = [
        f"-mtriple={TRIPLES[chip.vendor]}",
        f"-mcpu={chip.name}",
        f"-mattr={','.join(features)}",
    ]
    if chip.vendor is Vendor.AMD:
        flags.append(f"-amdhsa-code-object-version={settings.code_object_version}")
    elif "ftz" in settings.flags:
        flags.append("-nvvm-reflect-add=__CUDA_FTZ=1")
    return flags
