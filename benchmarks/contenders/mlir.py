"""MLIR 22's own patterns, followed by its clean-up passes and by the route that our code takes."""

import re

from benchmarks.contenders import mlir_source
from benchmarks.contenders.common import Built, Variant, build_together, is_nvidia
from benchmarks.workload import Workload
from xdsl_gpu_reduce.toolchain import run_tool, to_assembly, to_llvm_ir

ALL_REDUCE = ["--convert-scf-to-cf", "--test-gpu-rewrite"]
CLEAN_UP = ["--int-range-optimizations", "--canonicalize", "--cse"]
_SHUFFLES = "--test-gpu-subgroup-reduce-lowering=expand-to-shuffles"


def variants(workload: Workload, chip: str) -> list[Variant]:
    """An argmax is two reductions. MLIR has no other tuple, and no scan."""
    if workload.op not in ("reduce", "max_then_sum", "arg_reduce"):
        return []
    if workload.scope == "workgroup":
        forms = ["all_reduce"]
    elif is_nvidia(chip):
        forms = ["shuffles"] + ["redux"] * (workload.element == "i32")
    else:
        forms = ["dpp"]  # The shuffle patterns assume 32 lanes.
    return [Variant(workload, "mlir", form) for form in forms]


def build(variants: list[Variant], chip: str, repeated: bool = False) -> Built:
    flags = {
        "all_reduce": ALL_REDUCE,
        "shuffles": [_SHUFFLES],
        "dpp": [f"{_SHUFFLES} target={chip}"],
        "redux": [],  # The conversion to NVVM has this pattern.
        "": [],
    }

    def compile_file(entries: dict[str, Variant]) -> str:
        source = mlir_source.module(entries, repeated, upstream=True)
        form = next(iter(entries.values())).form
        lowered = run_tool("mlir-opt", *flags[form], *CLEAN_UP, stdin=source)
        return to_assembly(to_llvm_ir(lowered, chip, bare_pointers=True), chip)

    return build_together(variants, compile_file, key=lambda v: (v.form, v.workload.element))


def versions(chip: str) -> dict[str, str]:
    return {"MLIR and LLVM": re.findall(r"LLVM version (\S+)", run_tool("llc", "--version"))[0]}
