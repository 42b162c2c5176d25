"""What the warps of a block share: the SM's memories, and the units at which they take turns."""

from collections import Counter

import numpy as np

from benchmarks.model.memory import GlobalMemory, Memory, SharedMemory
from benchmarks.model.run import Argument
from benchmarks.model.sass.timing import LANES

# The layout of constant bank 0: the block's and the grid's sizes, and later the parameters.
_CONSTANT_BYTES = 0x400
_PARAMETERS = 0x210


class Multiprocessor:
    def __init__(self, threads: int, arguments: list[Argument]) -> None:
        self.warp_count = -(-threads // LANES)
        self.memory = GlobalMemory(arguments)
        self.shared = SharedMemory(self.warp_count)
        self.constants = Memory(_CONSTANT_BYTES)
        self.constants.write(0, np.array([threads, 1, 1, 1, 1, 1], np.uint32))
        self.constants.write(_PARAMETERS, self.memory.parameters)
        self.busy: Counter[str] = Counter()
        self.last_store = 0
        self._free: Counter[str] = Counter()

    def occupy(self, unit: str, earliest: int, cycles: int) -> int:
        """Queues for the port or the barrier unit. Returns the cycle at which it is free again."""
        self._free[unit] = max(earliest, self._free[unit]) + cycles
        self.busy[unit] += cycles
        return self._free[unit]

    def free_at(self, unit: str) -> int:
        return self._free[unit]
