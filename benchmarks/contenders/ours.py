"""This project's lowering, as `xdsl-gpu compile --bare-pointers` runs it. A form is a `tune`."""

from benchmarks.contenders import mlir, mlir_source
from benchmarks.contenders.common import Built, Variant, build_together
from benchmarks.workload import Workload
from xdsl_gpu_reduce.reading import parse
from xdsl_gpu_reduce.toolchain.program import compile_module

TUNES = ("", "throughput", "latency")
"""The first leaves the option unset."""


def variants(workload: Workload, chip: str) -> list[Variant]:
    return [Variant(workload, "ours", tune) for tune in TUNES]


def build(variants: list[Variant], chip: str, repeated: bool = False) -> Built:
    def compile_file(entries: dict[str, Variant]) -> str:
        module = parse(mlir_source.module(entries, repeated))
        tune = next(iter(entries.values())).form or None
        return compile_module(module, chip, bare_pointers=True, tune=tune)

    return build_together(variants, compile_file, key=lambda variant: variant.form)


versions = mlir.versions
