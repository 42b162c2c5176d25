"""Remembers where each undefined value arose, in one integer that travels with it."""

from xdsl.ir import Operation

from xdsl_gpu_reduce.errors import place
from xdsl_gpu_reduce.simulator.values.elements import Array

POISON = 1 << 62
"""Marks LLVM's poison, which spoils all of a result, where an arbitrary bit can be masked off."""


class Causes:
    def __init__(self) -> None:
        self._events: dict[tuple[Operation, str], int] = {}

    def encode(
        self, op: Operation, reason: str, thread: Array | int = 0, lane: Array | int = 0
    ) -> Array | int:
        """`reason` may mention `{thread}`, and the `{lane}` that it read."""
        event = self._events.setdefault((op, reason), len(self._events) + 1)
        return (event << 20 | thread << 8) | lane & 255

    def describe(self, cause: int) -> str:
        op, reason = list(self._events)[(cause % POISON >> 20) - 1]
        reason = reason.format(thread=cause >> 8 & 4095, lane=cause & 255)
        return f"{place(op)}: note: the value comes from '{op.name}': {reason}"
