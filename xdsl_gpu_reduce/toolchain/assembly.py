"""From LLVM IR to PTX or AMDGCN."""

from xdsl_gpu_reduce.toolchain.libraries import link_libraries
from xdsl_gpu_reduce.toolchain.processors import llvm_flags, real_chip
from xdsl_gpu_reduce.tools import run_tool


def to_assembly(ir: str, chip: str, subgroup_size: int | None = None) -> str:
    """Links the device functions that `ir` calls, optimises it, and emits assembly."""
    flags = ["-O3", *llvm_flags(chip, subgroup_size)]
    optimised = run_tool("opt", "-S", *flags, stdin=link_libraries(ir, real_chip(chip)))
    return run_tool("llc", *flags, stdin=optimised)
