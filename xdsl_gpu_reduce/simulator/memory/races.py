"""Finds races on workgroup memory.

Two accesses to a byte race if different threads make them with no barrier between, unless both
are loads or both atomic. That holds in whatever order they ran here. One thing besides a barrier
orders accesses: a load is done once its thread has exchanged registers with the thread that stores.
"""

from dataclasses import dataclass
from enum import Enum

import numpy as np
from xdsl.ir import Operation

from xdsl_gpu_reduce.errors import place
from xdsl_gpu_reduce.simulator.machine.faults import Problem
from xdsl_gpu_reduce.simulator.machine.state import Machine
from xdsl_gpu_reduce.simulator.values.elements import Array, Element


class Mode(Enum):
    LOAD = "loads"
    STORE = "stores to"
    ATOMIC = "atomically updates"


@dataclass(frozen=True)
class Touch:
    """One instruction's accesses: `size` bytes from each address, by a block's thread."""

    op: Operation
    mode: Mode
    addresses: Array
    blocks: Array
    threads: Array
    size: int

    def bytes(self) -> Array:
        return self.addresses[:, None] + np.arange(self.size)


_THREAD = 1023
_NOBODY = -1


class Races:
    def __init__(self, blocks: int, stride: int, subgroup_size: int) -> None:
        self._blocks, self._stride, self._subgroup_size = blocks, stride, subgroup_size
        self._exchanges: list[Array] = []
        """Who took part in each exchange since the first access after the last barrier."""
        self._sites: list[tuple[Operation, int]] = []
        """For each touch, its op and the number of exchanges before it."""
        self._stamps: dict[Mode, Array] = {}
        """For each byte: its last accessor, the last other thread, and the last thread of another
        subgroup. A stamp is the thread plus 1024 times the number of the site."""
        self._unstamped: list[tuple[Touch, int]] = []
        """Most accesses meet a barrier before any that they could race with."""

    def exchange(self, active: Array) -> None:
        if self._sites and not (
            self._sites[-1][1] < len(self._exchanges) and self._exchanges[-1] is active
        ):
            self._exchanges.append(active)

    def barrier(self, passed: Array) -> None:
        """`passed` has a flag for each block."""
        if passed.all():
            for record in (self._exchanges, self._sites, self._stamps, self._unstamped):
                record.clear()
            return
        self._stamp()
        for stamps in self._stamps.values():
            stamps.reshape(3, self._blocks, -1)[:, passed] = _NOBODY

    def touch(self, m: Machine, touch: Touch) -> None:
        def conflicts(mode: Mode) -> bool:
            return mode is not touch.mode or mode is Mode.STORE

        if len(self._unstamped) > 8 or any(conflicts(t.mode) for t, _ in self._unstamped):
            self._stamp()
        for mode in filter(conflicts, self._stamps):
            self._check(m, touch, mode)
        self._unstamped.append((touch, len(self._sites)))
        self._sites.append((touch.op, len(self._exchanges)))

    def _check(self, m: Machine, touch: Touch, mode: Mode) -> None:
        earlier = self._stamps[mode][:, touch.bytes()]
        clash = (earlier != _NOBODY) & (earlier & _THREAD != touch.threads[:, None])
        if not clash.any():
            return
        _, rows, octets = clash.nonzero()
        sites, others, threads = earlier[clash] >> 10, earlier[clash] & _THREAD, touch.threads[rows]
        blocks, offsets = touch.blocks[rows], (touch.addresses[rows] + octets) % self._stride
        ordered = np.zeros(len(rows), np.bool_)
        for site in np.unique(sites).tolist() if mode is Mode.LOAD else ():
            neighbours = (sites == site) & (threads ^ others < self._subgroup_size)
            for active in self._exchanges[self._sites[site][1] :]:
                block = blocks % len(active)
                ordered |= neighbours & active[block, threads, 0] & active[block, others, 0]
        if not ordered[i := ordered.argmin()]:
            other = self._sites[int(sites[i])][0]
            m.fail(
                Problem.RACE,
                touch.op,
                (int(blocks[i]), int(threads[i])),
                f"races on workgroup memory: it {touch.mode.value} byte {offsets[i]} of a buffer",
                f"{place(other)}: note: thread {others[i]} {mode.value} that byte in "
                f"'{other.name}', with no barrier between",
            )

    def _stamp(self) -> None:
        for touch, site in self._unstamped:
            if touch.mode not in self._stamps:
                self._stamps[touch.mode] = np.full((3, self._blocks * self._stride), _NOBODY)
            last, other_thread, other_subgroup = self._stamps[touch.mode]
            where = touch.bytes()
            old = last[where]
            new = np.broadcast_to((site << 10 | touch.threads)[:, None], where.shape)
            last[where] = new
            for stamps in (old, new):
                distance = np.where(stamps == _NOBODY, 0, (stamps ^ last[where]) & _THREAD)
                for record, least in ((other_thread, 1), (other_subgroup, self._subgroup_size)):
                    far = distance >= least
                    record[where[far]] = stamps[far]
        self._unstamped.clear()


def check_simultaneous(
    m: Machine, touch: Touch, stride: int | None, bits: Array, undefined: Array, element: Element
) -> bool:
    """Threads that store to one address in one instruction must store equal bits.

    In workgroup memory, which has a `stride` between blocks, they must also be of one subgroup.
    Returns whether any threads share an address.
    """
    length = bits.shape[1]
    bits, undefined = (bits & ~undefined).ravel(), undefined.ravel()
    scalars = (touch.addresses // element.size).repeat(length)
    scalars.reshape(-1, length)[:] += np.arange(length)
    threads, own = touch.threads.repeat(length), np.arange(len(scalars))
    winners = np.empty(scalars.max() + 1, np.int64)
    winners[scalars] = own
    rivals = winners[scalars]
    apart = (threads ^ threads[rivals] >= m.subgroup_size) & (stride is not None)
    clash = apart | ~element.same(bits, bits[rivals]) | (undefined != undefined[rivals])
    if clash[i := int(clash.argmax())]:
        mine, theirs = (
            "an undefined value" if undefined[k] else element.decode(bits)[k]
            for k in (i, rivals[i])
        )
        offset, rival = int(scalars[i]) * element.size, f"thread {threads[rivals[i]]}"
        if apart[i] or touch.blocks[i // length] != touch.blocks[rivals[i] // length]:
            rival += f", of another {'subgroup' if apart[i] else 'block'},"
        m.fail(
            Problem.RACE if stride else Problem.OVERWRITE,
            touch.op,
            (int(touch.blocks[i // length]), int(threads[i])),
            f"races on {'workgroup' if stride else 'global'} memory: it stores {mine} to byte "
            f"{offset % stride if stride else offset} of a buffer while {rival} stores {theirs}",
        )
    return bool((rivals != own).any())
