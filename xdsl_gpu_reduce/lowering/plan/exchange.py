"""Plans the exchange through workgroup memory at the heart of an `all_reduce`.

Groups of lanes reduce to partials and store them. After the barrier every lane loads a few
partials of one value and folds them, and the lanes that loaded the rest combine with it.
Smaller groups save steps before the barrier and cost loads after it; the costs decide.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from xdsl_gpu_reduce.analysis.shape import BlockShape
from xdsl_gpu_reduce.bits import bits_of, lowest_bit, next_power_of_two
from xdsl_gpu_reduce.lowering.plan.costs import Hardware, Work, fold_cost
from xdsl_gpu_reduce.lowering.plan.kinds import ArithKind
from xdsl_gpu_reduce.lowering.plan.schedule import (
    Goal,
    Group,
    Schedule,
    best_schedule,
    first_indices,
)
from xdsl_gpu_reduce.targets.chips import MAX_BLOCK_SIZE

_MAX_SPARE_WORDS = 1024
"""The most workgroup memory that a plan may use in order to stop short of whole subgroups."""


@dataclass(frozen=True)
class Readback:
    """`readers` neighbouring lanes load `per_lane` partials each, and then run `schedule`."""

    readers: int
    per_lane: int
    schedule: Schedule
    cost: float
    values_per_load: int = 1
    """How many values are read side by side, each by `readers` lanes of its own."""


@dataclass(frozen=True)
class Exchange:
    work: Work
    group_size: int
    publish: Schedule
    readback: Readback
    has_tail: bool
    """The threads past the last whole group, if any, store their own values as partials."""
    cost: float

    @property
    def stride(self) -> int:
        """Words from one value's partials to the next's."""
        slots = self.readback.readers * self.readback.per_lane
        slots += self.group_size * self.has_tail
        return slots * self.work.words

    @property
    def words(self) -> int:
        """Scattered lanes store and load in step, so there is room for values that are absent."""
        run = max(1 << self.publish.scattered.bit_count(), self.readback.values_per_load)
        return round_up(round_up(self.work.count, run) * self.stride, 4)


def rereads(kind: ArithKind | None, values_per_load: int) -> bool:
    """Whether spare lanes load some partial again, rather than take the identity.

    That changes nothing for an idempotent kind, and a body's guards drop it.
    """
    return kind is None or (kind.idempotent and values_per_load == 1)


def round_up(number: int, step: int) -> int:
    return -(-number // step) * step


@cache
def best_exchange(hardware: Hardware, shape: BlockShape, work: Work) -> Exchange:
    return min(_exchanges(hardware, shape, work), key=lambda exchange: exchange.cost)


def _exchanges(hardware: Hardware, shape: BlockShape, work: Work) -> Iterator[Exchange]:
    # A test for the holders is a branch. Beside others it costs little, and saves a broadcast.
    may_branch = work.kind is None or shape.size is None
    goals = [Goal.OWN_VALUES, Goal.HOLDERS_ONLY] if may_branch else [Goal.OWN_VALUES]
    for size in bits_of(2 * hardware.largest_group - hardware.smallest_group(shape))[::-1]:
        readback = min(_readbacks(hardware, shape, work, size), key=lambda back: back.cost)
        tail = shape.size is None and shape.multiple % size > 0 and not hardware.defers
        group = Group(size - 1, size if tail else shape.whole_lanes(size), hardware.target.lanes)
        for goal in goals:
            if (publish := best_schedule(hardware, work, group, goal)) is None:
                continue
            stores = len(first_indices(work.count, publish.scattered))
            cost = publish.cost + stores + 2 * bool(publish.scattered) + readback.cost
            cost += size != 4 * work.words  # Else one mask of the thread id gives the address.
            if publish.holders[0]:
                cost += hardware.costs.branch
            cost += tail * size / 8  # Its values are folded one by one.
            exchange = Exchange(work, size, publish, readback, tail, cost)
            if size == hardware.largest_group or exchange.words <= _MAX_SPARE_WORDS:
                yield exchange


def _readbacks(hardware: Hardware, shape: BlockShape, work: Work, size: int) -> Iterator[Readback]:
    largest = hardware.largest_group
    if shape.size is None:
        readers = min(size, MAX_BLOCK_SIZE // size)
        per_lane = MAX_BLOCK_SIZE // size // readers
        group = Group(readers - 1, readers if work.kind else 1, hardware.target.lanes)
        if schedule := best_schedule(hardware, work, group, Goal.EVERY_VALUE):
            each = _load_cost(hardware, work, per_lane, readers) + per_lane * (1 + work.words)
            yield Readback(readers, per_lane, schedule, schedule.cost + work.count * each)
        return
    partials, whole = -(-shape.size // size), shape.whole_lanes(largest)
    may_scatter = work.kind is not None and not hardware.is_portable
    for per_lane in (n for n in range(1, partials + 1) if partials % n == 0):
        loaders = partials // per_lane
        # Only a whole subgroup can use redux, so that may pay even with idle lanes.
        for readers in {next_power_of_two(loaders), max(whole, next_power_of_two(loaders))}:
            if readers > 1 and loaders == 1:
                continue
            for run in bits_of(2 * next_power_of_two(work.count) - 1) if may_scatter else [1]:
                if readers * run > whole:
                    break
                filled = readers if work.kind else lowest_bit(loaders)
                group = Group(readers - 1, filled, hardware.target.lanes, (run - 1) * readers)
                if schedule := best_schedule(hardware, work, group, Goal.EVERY_VALUE):
                    rows = len(first_indices(work.count, group.scattered))
                    cost = schedule.cost + rows * _load_cost(
                        hardware, work, per_lane, readers * run
                    )
                    cost += 2 * (readers * run > 1)
                    if loaders < readers and not rereads(work.kind, run):
                        cost += 1 + rows * work.words
                    elif loaders.bit_count() > 1:
                        cost += 1
                    yield Readback(readers, per_lane, schedule, cost, run)


def _load_cost(hardware: Hardware, work: Work, per_lane: int, lanes: int) -> float:
    """One instruction loads four aligned words. Neighbours' odd shares break the alignment."""
    words = per_lane * work.words
    at_once = min(lowest_bit(words), 4) if lanes > 1 else 4
    return -(-words // at_once) * hardware.costs.load + (per_lane - 1) * fold_cost(hardware, work)
