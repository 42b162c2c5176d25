"""What the simulator cannot judge, so that a kernel which has it is never called right."""

from collections.abc import Collection

from xdsl.ir import Operation

from xdsl_gpu_reduce.checking.harness import REDUCTIONS, Outcome
from xdsl_gpu_reduce.errors import place
from xdsl_gpu_reduce.simulator import Launcher
from xdsl_gpu_reduce.simulator.values.attributes import data

# These let a compiler change results, where the simulator computes as if they were absent.
_UNSAFE_FLAGS = frozenset(("nnan", "ninf", "nsz"))


def _ops(launcher: Launcher) -> list[Operation]:
    """Of the kernel and the functions that it calls."""
    return [op for root in (launcher.op, *launcher.kernel.decoder.functions) for op in root.walk()]


def _unsafe_flags(op: Operation) -> frozenset[str]:
    return _UNSAFE_FLAGS & {flag.value for flag in data(op, "fastmath") or ()}


def in_code(source: Launcher, lowered: Launcher) -> str | None:
    granted = {flag for op in _ops(source) for flag in _unsafe_flags(op)}
    for op in _ops(lowered):
        if added := _unsafe_flags(op) - granted:
            flags = ",".join(sorted(added))
            return f"'{op.name}' at {place(op)} has fastmath<{flags}>, which the source does not"
    return None


def in_run(run: Outcome) -> str | None:
    if op := next(iter(run.written_globals), None):
        return f"stores to the '{op.name}' at {place(op)} are not compared; make it an argument"
    return None


def unreached(source: Launcher, reached: Collection[Operation]) -> str | None:
    missed = (op for op in _ops(source) if op.name in REDUCTIONS and op not in reached)
    return next((f"the '{op.name}' at {place(op)} was not exercised" for op in missed), None)
