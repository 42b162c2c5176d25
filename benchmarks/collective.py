"""Times the passes, the simulator and `check` on the `collective` ops, beside `gpu.all_reduce`.

    python -m benchmarks.collective [--docs]

Every figure is the best of several calls of the Python function, in CPU time.
"""

import argparse
import platform
import time
from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks.markdown import table, update
from benchmarks.suites import ROOT
from xdsl_gpu_reduce import check, launch, lower, parse
from xdsl_gpu_reduce.cli.common import positive

_CHIP = "sm_90"
_RECURRENCE = """%x, %y : f32, f32 {
    ^bb0(%a1: f32, %b1: f32, %a2: f32, %b2: f32):
      %a = arith.mulf %a1, %a2 : f32
      %b = math.fma %b1, %a2, %b2 : f32
      gpu.yield %a, %b : f32, f32
    }"""
_OPS = {
    "`gpu.all_reduce add`": "%r = gpu.all_reduce add %x {} : (f32) -> f32",
    "`scan add`": "%r = collective.scan workgroup add %x : f32",
    "`arg_reduce maxnumf`": """%i = arith.index_cast %t : index to i32
        %best, %at = collective.arg_reduce workgroup maxnumf %x, %i : f32, i32
        %r = arith.sitofp %at : i32 to f32""",
    "`reduce` of a pair": f"%scale, %r = collective.reduce workgroup {_RECURRENCE}",
    "`scan` of a pair": f"%scale, %r = collective.scan workgroup {_RECURRENCE}",
}
_KERNEL = """gpu.func @k{number}(%xs: memref<?xf32>, %ys: memref<?xf32>, %out: memref<?xf32>) kernel
    attributes {{known_block_size = array<i32: {block}, 1, 1>}} {{
  %t = gpu.global_id x
  %x = memref.load %xs[%t] : memref<?xf32>
  %y = memref.load %ys[%t] : memref<?xf32>
  {op}
  memref.store %r, %out[%t] : memref<?xf32>
  gpu.return
}}
"""


def _text(op: str, block: int = 256, kernels: int = 1) -> str:
    functions = (_KERNEL.format(number=n, block=block, op=op) for n in range(kernels))
    return f"gpu.module @kernels {{ {''.join(functions)} }}"


def _lowering(op: str, kernels: int) -> Callable[[], object]:
    return partial(lower, parse(_text(op, kernels=kernels)), _CHIP)


def _launch(op: str, grid: int, lowered: bool) -> Callable[[], object]:
    module = parse(_text(op))
    if lowered:
        lower(module, _CHIP)
    arrays = list(np.random.default_rng(0).random((3, 256 * grid), np.float32))
    return partial(launch, module, None, arrays, grid=grid, block=256, chip=_CHIP)


def _check(op: str, block: int) -> Callable[[], object]:
    module = parse(_text(op, block))

    def run() -> None:
        report = check(module, chip=_CHIP)
        assert report, report

    return run


_TASKS: dict[str, Callable[[str], Callable[[], object]]] = {
    "Lower 1 kernel": partial(_lowering, kernels=1),
    "Lower 100 kernels": partial(_lowering, kernels=100),
    "Simulate 1 block": partial(_launch, grid=1, lowered=False),
    "Simulate 4,096 blocks": partial(_launch, grid=4096, lowered=False),
    "Simulate 4,096 blocks, lowered": partial(_launch, grid=4096, lowered=True),
    "`check` a block of 32": partial(_check, block=32),
    "`check` a block of 1,024": partial(_check, block=1024),
}


def _seconds(run: Callable[[], object]) -> float:
    start = time.process_time()
    run()
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--runs", type=positive, default=3, help="default: %(default)s")
    parser.add_argument("--docs", action="store_true", help="rewrite the table in the docs")
    args = parser.parse_args()
    rows: list[list[str]] = []
    for task, prepare in _TASKS.items():
        best = (min(_seconds(prepare(op)) for _ in range(args.runs)) for op in _OPS.values())
        rows.append([task, *(f"{1000 * seconds:,.0f}" for seconds in best)])
    text = table(["Milliseconds", *_OPS], rows) + (
        f"\nMeasured on one {platform.machine()} core, Python {platform.python_version()}; "
        f"the best of {args.runs} runs.\n"
    )
    print(text)
    if args.docs:
        update(ROOT / "docs" / "collective.md", {"times": text})


if __name__ == "__main__":
    main()
