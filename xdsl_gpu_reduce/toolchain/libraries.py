"""Supplies the functions of libdevice and ROCm that MLIR's conversions call.

We define those that are one LLVM intrinsic, and those in `stand_ins.ll`; the rest are linked in.
"""

import os
import re
import shutil
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path

from xdsl_gpu_reduce.targets.chips import Chip, Vendor
from xdsl_gpu_reduce.toolchain.llvm_ir import without_data_layout
from xdsl_gpu_reduce.toolchain.processors import chipset
from xdsl_gpu_reduce.tools import ToolError, run_tool

_DECLARATION = re.compile(r"^declare (\w+) @(__(?:nv|ocml|ockl)_\w+)\((.*)\).*$", re.M)
# Library name to intrinsic, for the functions whose result IEEE 754 fixes.
_EXACT = {
    **{name: name for name in ("ceil", "copysign", "fabs", "floor", "fma", "round", "sqrt")},
    **{"rint": "roundeven", "fmax": "maxnum", "fmin": "minnum"},
}


def link_libraries(ir: str, chip: Chip) -> str:
    if not _DECLARATION.search(ir):
        return ir
    ir = _DECLARATION.sub(lambda declaration: _stand_in(declaration) or declaration[0], ir)
    if not (needed := _DECLARATION.search(ir)):
        return ir
    files = [_libdevice(needed[2])] if chip.vendor is Vendor.NVIDIA else _ocml(needed[2])
    ir = run_tool("llvm-link", "-S", "--only-needed", "--internalize", "-", *files, stdin=ir)
    if missing := re.search(r"^declare [^@]*@(__(?:nv|ocml|ockl)_\w+)", ir, re.M):
        raise ToolError(f"the kernel calls {missing[1]}, which {files[0]} lacks")
    return _with_isa_version(without_data_layout(ir), chip)


def _with_isa_version(ir: str, chip: Chip) -> str:
    """ocml asks for the chip as a number: gfx90a is 9010. Its own files stop at its release."""

    def define(declaration: re.Match[str]) -> str:
        name = chipset(chip)
        version = int(name[3:-2]) * 1000 + int(name[-2], 16) * 100 + int(name[-1], 16)
        return f"{declaration[1]} = internal addrspace(4) constant i32 {version}"

    return re.sub(r"^(@__oclc_ISA_version) = external .*$", define, ir, flags=re.M)


def _stand_in(declaration: re.Match[str]) -> str | None:
    result, name, parameters = declaration.groups()
    stem = re.sub(r"^__[a-z]+_|f$|_f\d\d$", "", name)
    if stem in _EXACT:
        arguments = ", ".join(f"{t} %x{i}" for i, t in enumerate(parameters.split(", ")))
        return (
            f"define internal {result} @{name}({arguments}) alwaysinline {{\n"
            f"  %r = call {result} @llvm.{_EXACT[stem]}({arguments})\n  ret {result} %r\n}}"
        )
    text = Path(__file__).with_name("stand_ins.ll").read_text(encoding="utf-8")
    definition = re.search(rf"^define [^@]*@{name}\(.*?^\}}", text, re.S | re.M)
    return definition[0] if definition else None


def _libdevice(function: str) -> str:
    roots = [os.environ.get("CUDA_HOME"), sys.prefix, os.environ.get("CONDA_PREFIX")]
    if ptxas := shutil.which("ptxas"):
        roots.append(str(Path(ptxas).resolve().parent.parent))
    roots += [f"{sysconfig.get_path('purelib')}/nvidia/cu13", "/usr/local/cuda", "/usr/lib/cuda"]
    if path := _first(roots, ["nvvm/libdevice/libdevice.10.bc"]):
        return str(path)
    raise ToolError(
        f"the kernel calls {function} in NVIDIA's libdevice, which was not found; "
        "run `pip install nvidia-nvvm`, or set CUDA_HOME"
    )


def _ocml(function: str) -> list[str]:
    roots = [os.environ.get("ROCM_PATH"), sys.prefix, os.environ.get("CONDA_PREFIX")]
    roots += ["/opt/rocm", "/usr"]
    folders = ["", "lib/", "lib/*/", "lib/llvm-*/lib/clang/*/"]
    ocml = _first(roots, [f"{folder}amdgcn/bitcode/ocml.bc" for folder in folders])
    if ocml is None:
        raise ToolError(
            f"the kernel calls {function} in ROCm's device libraries, which were not found; "
            "install rocm-device-libs (Debian, conda-forge), or set ROCM_PATH"
        )
    # ocml's options are files that define one constant each. Versions differ in which they have.
    options = ["finite_only_off", "unsafe_math_off", "daz_opt_off", "correctly_rounded_sqrt_on"]
    files = [ocml, *(ocml.with_name(f"oclc_{option}.bc") for option in options)]
    return [str(file) for file in files if file.exists()]


def _first(roots: Iterable[str | None], patterns: list[str]) -> Path | None:
    found = (path for root in roots if root for p in patterns for path in Path(root).glob(p))
    return next(found, None)
