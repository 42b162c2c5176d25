"""Times the compiler: against MLIR's lowering, as input grows, and xdsl-opt's start-up.

    python -m benchmarks.compile_time [--part versus scaling start-up] [--docs]

Every figure is the best of several runs of fresh processes, in CPU time.
"""

import argparse
import os
import platform
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.contenders import mlir, mlir_source
from benchmarks.contenders.common import Variant
from benchmarks.markdown import table, update
from benchmarks.suites import ROOT, select
from benchmarks.usage import Command, best, byte_compile, usage
from benchmarks.workload import Workload
from xdsl_gpu_reduce.cli.common import positive
from xdsl_gpu_reduce.toolchain import find_tool, to_assembly, to_llvm_ir

_CHIPS = ("sm_90", "gfx942")
_START_UP_FACTOR = 10
# xdsl-opt finds plugins through their entry points. The first argument names one to hide.
_XDSL_OPT = """
import importlib.metadata as metadata, sys
hidden, found = sys.argv.pop(1), metadata.entry_points
metadata.entry_points = lambda **kw: [e for e in found(**kw) if e.name != hidden]
from xdsl.tools.xdsl_opt import main
main()
"""


@dataclass(frozen=True, order=True)
class Route:
    """The seconds from a file of kernels to their assembly."""

    total: float
    lowering: float


def route(lowering: Command, chip: str) -> Route:
    """Counts only child processes, so that neither side pays for the Python that drives them."""

    def children() -> float:
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        return used.ru_utime + used.ru_stime

    byte_compile()
    start = children()
    lowered = subprocess.check_output(lowering, text=True)
    middle = children()
    to_assembly(to_llvm_ir(lowered, chip), chip)
    return Route(children() - start, middle - start)


def many_kernels(count: int) -> str:
    """The `all_reduce` kernels of benchmarks/workloads, in turn."""
    texts = (file.read_text() for file in sorted(ROOT.glob("benchmarks/workloads/*.mlir")))
    bodies = [
        text[text.index("  gpu.func") : text.rindex("}")]
        for text in texts
        if "gpu.all_reduce" in text
    ]
    kernels = (bodies[i % len(bodies)].replace("@kernel", f"@kernel{i}") for i in range(count))
    return f"gpu.module @kernels {{\n{''.join(kernels)}}}\n"


def many_of(workloads: list[Workload]) -> Callable[[int], str]:
    def source(count: int) -> str:
        chosen = (Variant(workloads[i % len(workloads)], "ours") for i in range(count))
        return mlir_source.module({f"kernel{i}": variant for i, variant in enumerate(chosen)})

    return source


def many_reductions(count: int, chained: bool) -> str:
    """One kernel. Each operand is made from the result before it, or from the operand before it."""
    lines = []
    for i in range(1, count + 1):
        lines.append(f"%x{i} = arith.mulf %{'r' if chained else 'x'}{i - 1}, %x0 : f32")
        lines.append(f"%r{i} = gpu.all_reduce add %x{i} uniform {{}} : (f32) -> f32")
    lines += [f"%s{i} = arith.addf %s{i - 1}, %r{i} : f32" for i in range(1, count + 1)]
    body = "\n".join(lines)
    return f"""gpu.module @kernels {{
gpu.func @kernel(%data: memref<256xf32>) kernel
    attributes {{known_block_size = array<i32: 256, 1, 1>}} {{
%thread = gpu.thread_id x
%x0 = memref.load %data[%thread] : memref<256xf32>
%r0 = arith.addf %x0, %x0 : f32
%s0 = arith.mulf %x0, %x0 : f32
{body}
memref.store %s{count}, %data[%thread] : memref<256xf32>
gpu.return
}}
}}"""


def _ours(file: Path, chip: str, passes: tuple[str, ...] = ("all-reduce",)) -> Command:
    pipeline = ",".join(f"lower-gpu-{name}{{chip={chip}}}" for name in passes)
    return [Path(sys.executable).with_name("xdsl-opt"), file, "-p", pipeline]


def versus(folder: Path, runs: int, sizes: tuple[int, int] = (200, 2000)) -> str:
    """MLIR gets its clean-up passes if they save time on the small file. The large runs once."""
    few, many = (folder / f"{count}.mlir" for count in sizes)
    for file, count in zip((few, many), sizes, strict=True):
        file.write_text(many_kernels(count))
    rows = []
    for chip in _CHIPS:
        plain = [find_tool("mlir-opt"), *mlir.ALL_REDUCE]
        upstream = [plain, [*plain, *mlir.CLEAN_UP]]
        commands = [_ours(few, chip), *([*command, few] for command in upstream)]
        rounds = [[route(command, chip) for command in commands] for _ in range(runs)]
        ours, *theirs = (min(column) for column in zip(*rounds, strict=True))
        faster = upstream[theirs.index(min(theirs))]
        large = route(_ours(many, chip), chip), route([*faster, many], chip)
        for count, (us, them) in zip(sizes, [(ours, min(theirs)), large], strict=True):
            times = (f"{each.total:.2f} s ({each.lowering:.2f})" for each in (us, them))
            growth = f"{us.total / ours.total:.1f}x" if count == sizes[1] else ""
            rows.append([chip, f"{count:,}", *times, f"{them.total / us.total:.2f}x", growth])
    return table(["Chip", "Kernels", "Ours", "MLIR", "MLIR / ours", "Our growth"], rows)


def scaling(folder: Path, runs: int, sizes: tuple[int, int] = (50, 500)) -> str:
    """The large input runs once."""
    inputs = {
        "Kernels with a tuple": many_of(select(["tuple"])),
        "Kernels with a scan": many_of(select(["scan"])),
        "Dependent reductions in one kernel": lambda count: many_reductions(count, True),
        "Independent reductions in one kernel": lambda count: many_reductions(count, False),
    }
    rows = []
    for title, make in inputs.items():
        commands = []
        for count in (1, *sizes):
            (file := folder / f"{count}.mlir").write_text(make(count))
            commands.append(_ours(file, "gfx942", ("all-reduce", "subgroup-reduce")))
        (one, small), large = best(commands[:2], runs), usage(commands[2])
        growth = (large.seconds - one.seconds) / (small.seconds - one.seconds)
        figures = (f"{u.seconds:.2f} s, {u.mebibytes:.0f} MiB" for u in (one, small, large))
        rows.append([title, *figures, f"{growth:.1f}x"])
    return table(["`xdsl-opt`, gfx942", "1", *map(str, sizes), "Growth of time, net of 1"], rows)


def start_up(folder: Path, runs: int) -> str:
    (file := folder / "empty.mlir").write_text("builtin.module {}")
    commands = [[sys.executable, "-c", _XDSL_OPT, name, file] for name in ("xdsl_gpu_reduce", "")]
    hidden, shown = (used.seconds for used in best(commands, _START_UP_FACTOR * runs))
    figures = [f"{1000 * hidden:.0f} ms", f"{1000 * shown:.0f} ms", f"{shown / hidden - 1:+.1%}"]
    return table(["", "Without the plugin", "With it", "Change"], [["An empty module", *figures]])


def main() -> None:
    parts = {"versus": versus, "scaling": scaling, "start-up": start_up}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--part", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--runs", type=positive, default=3, help="default: %(default)s")
    parser.add_argument("--docs", action="store_true", help="rewrite the tables in the docs")
    args = parser.parse_args()
    sections = {
        "machine": f"Measured on {platform.machine()} with {os.cpu_count()} cores, "
        f"Python {platform.python_version()}; the best of {args.runs} runs, "
        f"of {_START_UP_FACTOR * args.runs} for start-up, and one run of the largest inputs.\n"
    }
    with tempfile.TemporaryDirectory() as folder:
        for name in args.part:
            sections[name] = parts[name](Path(folder), args.runs)
            print(sections[name], flush=True)
    if args.docs:
        update(ROOT / "docs" / "performance.md", sections)


if __name__ == "__main__":
    main()
