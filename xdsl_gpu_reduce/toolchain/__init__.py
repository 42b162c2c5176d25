"""Takes lowered MLIR to PTX or AMDGCN through MLIR 22 and LLVM 22, text in and text out.

    assembly = to_assembly(to_llvm_ir(mlir, "gfx942"), "gfx942")

A tool that is missing or fails raises `ToolError`, a `Refusal` that holds its message.
"""

from xdsl_gpu_reduce.toolchain.assembly import assemble, to_assembly
from xdsl_gpu_reduce.toolchain.llvm_ir import to_llvm_ir
from xdsl_gpu_reduce.tools import ToolError, find_tool, run_tool

__all__ = ["ToolError", "assemble", "find_tool", "run_tool", "to_assembly", "to_llvm_ir"]
