"""Finds and runs the programs of MLIR 22, LLVM 22 and the vendors."""

import functools
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path

from xdsl_gpu_reduce.errors import Refusal

LLVM_MAJOR = 22
_MESSAGE_LINES = 12
_MESSAGE_WIDTH = 400


class ToolError(Refusal):
    """A tool is missing, or has failed."""


@functools.cache
def find_tool(name: str) -> str:
    """The path of `ptxas`, `ld.lld`, `spirv-*`, or version 22 of `mlir-opt`, `llc` or the like."""
    # Debian's have the version in their name. conda-forge's may be beside Python, not on PATH.
    folders = [*os.get_exec_path(), str(Path(sys.prefix, "bin"))]
    if path := shutil.which(f"{name}-{LLVM_MAJOR}", path=os.pathsep.join(folders)):
        return path
    if name == "ptxas":
        if path := shutil.which(name) or find_in_cuda("bin/ptxas"):
            return str(path)
        raise ToolError("ptxas was not found; run `pip install nvidia-cuda-nvcc`, or set CUDA_HOME")
    if name.startswith("spirv-"):
        if path := shutil.which(name, path=os.pathsep.join(folders)):
            return path
        raise ToolError(f"{name} was not found; install spirv-tools, from Debian or conda-forge")
    if name == "ld.lld":
        if path := shutil.which(name) or find_in_rocm("bin/ld.lld", "llvm/bin/ld.lld"):
            return str(path)
        raise ToolError(f"ld.lld was not found; install lld-{LLVM_MAJOR} (Debian) or lld (conda)")
    others = ""
    for path in filter(None, (shutil.which(name, path=folder) for folder in folders)):
        banner = subprocess.run([path, "--version"], capture_output=True, text=True).stdout
        if f"LLVM version {LLVM_MAJOR}." in banner:
            return path
        others = others or f" ({path} is another version)"
    raise ToolError(
        f"{name} {LLVM_MAJOR} is not on PATH{others}; install it with one of\n"
        f"  apt-get install mlir-{LLVM_MAJOR}-tools llvm-{LLVM_MAJOR}\n"
        f"  conda install -c conda-forge mlir={LLVM_MAJOR} llvm-tools={LLVM_MAJOR}"
    )


def find_in_cuda(*patterns: str) -> Path | None:
    roots = [os.environ.get("CUDA_HOME"), sys.prefix, os.environ.get("CONDA_PREFIX")]
    if ptxas := shutil.which("ptxas"):
        roots.append(str(Path(ptxas).resolve().parent.parent))
    roots += [f"{sysconfig.get_path('purelib')}/nvidia/cu13", "/usr/local/cuda", "/usr/lib/cuda"]
    return _first(roots, patterns)


def find_in_rocm(*patterns: str) -> Path | None:
    roots = [os.environ.get("ROCM_PATH"), sys.prefix, os.environ.get("CONDA_PREFIX")]
    return _first([*roots, "/opt/rocm", "/usr"], patterns)


def _first(roots: Iterable[str | None], patterns: Iterable[str]) -> Path | None:
    found = (path for root in roots if root for p in patterns for path in Path(root).glob(p))
    return next(found, None)


def run_tool(
    name: str, *arguments: str, stdin: str = "", strict: bool = False, cwd: Path | None = None
) -> str:
    """Runs a program and returns its standard output. With `strict`, a warning is an error."""
    done = subprocess.run(
        [os.path.abspath(find_tool(name)), *arguments],
        input=stdin,
        cwd=cwd,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        env={**os.environ, "LLVM_DISABLE_SYMBOLIZATION": "1"},
    )
    if done.returncode or (strict and done.stderr):
        raise ToolError(f"{name} failed:\n{_abridge(done.stderr) or f'status {done.returncode}'}")
    return done.stdout


def _abridge(message: str) -> str:
    """Drops the stack dump and the echo of the whole op, which bury the cause."""
    cause = re.split(r"^PLEASE submit a bug|^.*note: see current operation", message, flags=re.M)
    lines = (cause[0].strip() or message).splitlines()
    return "\n".join(line[:_MESSAGE_WIDTH] for line in lines[:_MESSAGE_LINES])
