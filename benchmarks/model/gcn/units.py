"""What the waves of a block share: the compute unit's memories, and its LDS pipeline."""

from collections import Counter

import numpy as np

from benchmarks.model.gcn import timing
from benchmarks.model.memory import GlobalMemory, SharedMemory
from benchmarks.model.run import Argument

KERNEL_ARGUMENTS = 0x1000
DISPATCH_PACKET = 0x2000


class ComputeUnit:
    def __init__(self, threads: int, arguments: list[Argument]) -> None:
        self.wave_count = -(-threads // timing.LANES)
        self.memory = GlobalMemory(arguments)
        self.shared = SharedMemory(self.wave_count)
        self.busy: Counter[str] = Counter()
        self.now = 0
        """When the current instruction was issued."""
        self.last_store = 0
        self._lds_free = 0

        # Code object version 5: after the arguments come the grid's size and the block's.
        block = np.array([threads, 1, 1], np.uint16)
        hidden = KERNEL_ARGUMENTS + self.memory.parameters.nbytes
        self.memory.write(KERNEL_ARGUMENTS, self.memory.parameters)
        self.memory.write(hidden, np.ones(3, np.uint32))
        self.memory.write(hidden + 12, block)
        # HSA's packet has the block's size, and then the grid's in threads.
        self.memory.write(DISPATCH_PACKET + 4, block)
        self.memory.write(DISPATCH_PACKET + 12, block.astype(np.uint32))

    def global_load_done(self) -> int:
        is_early = self.now < timing.LOADS_RETURN
        return timing.LOADS_RETURN if is_early else self.now + timing.GLOBAL_LOAD

    def use_lds(self, passes: int) -> int:
        """Queues for the LDS, and returns the cycle at which the access is done."""
        passes = max(passes, timing.LDS_MINIMUM_PASSES)
        self._lds_free = max(self.now, self._lds_free) + passes
        self.busy["lds"] += passes
        return self._lds_free - timing.LDS_MINIMUM_PASSES + timing.LDS_LATENCY
