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
from xdsl_gpu_reduce.lowering.combiner import Kind
from xdsl_gpu_reduce.lowering.costs import Work, fold_cost
from xdsl_gpu_reduce.lowering.schedule import Goal, Group, Schedule, best_schedule, first_indices
from xdsl_gpu_reduce.targets import Target
from xdsl_gpu_reduce.targets.chips import MAX_BLOCK_SIZE, Vendor

_MAX_SPARE_WORDS = 1024
"""The most workgroup memory that a plan may use in order to stop short of whole subgroups."""


@dataclass(frozen=True)
class Readback:
    """`readers` neighbouring lanes load `per_lane` partials each, and then run `schedule`."""

    readers: int
    per_lane: int
    schedule: Schedule
    cost: float
    abreast: int = 1
    """How many values are read side by side, each by `readers` lanes of its own."""


@dataclass(frozen=True)
class Exchange:
    work: Work
    group_size: int
    publish: Schedule
    readback: Readback
    has_stragglers: bool
    """Threads past the last whole group, if the block has any, store their values as partials."""
    cost: float

    @property
    def stride(self) -> int:
        """Words from one value's partials to the next's."""
        slots = self.readback.readers * self.readback.per_lane
        slots += self.group_size * self.has_stragglers
        return slots * self.work.words

    @property
    def words(self) -> int:
        """Scattered lanes store and load in step, so there is room for values that are absent."""
        run = max(1 << self.publish.scattered.bit_count(), self.readback.abreast)
        return round_up(round_up(self.work.count, run) * self.stride, 4)


def rereads(kind: Kind | None, abreast: int) -> bool:
    """Whether spare lanes load some partial again, rather than take the identity.

    That changes nothing for an idempotent kind, and a body's guards drop it.
    """
    return kind is None or (kind.idempotent and abreast == 1)


def round_up(number: int, step: int) -> int:
    return -(-number // step) * step


def largest_group(target: Target) -> int:
    """`gpu.shuffle` cannot cross the halves of a wave on every chip."""
    return min(target.lanes, 32) if target.chip.vendor is Vendor.GENERIC else target.lanes


@cache
def best_exchange(target: Target, shape: BlockShape, work: Work) -> Exchange:
    return min(_exchanges(target, shape, work), key=lambda exchange: exchange.cost)


def _exchanges(target: Target, shape: BlockShape, work: Work) -> Iterator[Exchange]:
    # A test for the holders is a branch. Beside others it costs little, and saves a broadcast.
    may_branch = work.kind is None or shape.size is None
    goals = [Goal.OWN_VALUES, Goal.HOLDERS_ONLY] if may_branch else [Goal.OWN_VALUES]
    for size in _group_sizes(target, shape, work):
        readback = min(_readbacks(target, shape, work, size), key=lambda back: back.cost)
        stragglers = shape.size is None and shape.multiple % size > 0 and not work.delegated
        group = Group(size - 1, size if stragglers else shape.whole_lanes(size), target.lanes)
        for goal in goals:
            if (publish := best_schedule(target, work, group, goal)) is None:
                continue
            stores = len(first_indices(work.count, publish.scattered))
            cost = publish.cost + stores + 2 * bool(publish.scattered) + readback.cost
            cost += size != 4 * work.words  # Else one mask of the thread id gives the address.
            if publish.holders[0]:
                cost += 4 if target.chip.vendor is Vendor.AMD else 3
            cost += stragglers * size / 8  # They are folded one by one.
            exchange = Exchange(work, size, publish, readback, stragglers, cost)
            if size == largest_group(target) or exchange.words <= _MAX_SPARE_WORDS:
                yield exchange


def _group_sizes(target: Target, shape: BlockShape, work: Work) -> list[int]:
    largest, vendor = largest_group(target), target.chip.vendor
    if vendor is Vendor.GENERIC or work.delegated:
        return [largest]
    # With an unknown block size, NVIDIA's member mask is constant only for whole subgroups.
    smallest = 4 if shape.size else 16 if vendor is Vendor.AMD else largest
    return bits_of(2 * largest - smallest)[::-1]


def _readbacks(target: Target, shape: BlockShape, work: Work, size: int) -> Iterator[Readback]:
    largest = largest_group(target)
    if shape.size is None:
        readers = min(size, MAX_BLOCK_SIZE // size)
        per_lane = MAX_BLOCK_SIZE // size // readers
        group = Group(readers - 1, readers if work.kind else 1, target.lanes)
        if schedule := best_schedule(target, work, group, Goal.EVERY_VALUE):
            each = _load_cost(target, work, per_lane, readers) + per_lane * (1 + work.words)
            yield Readback(readers, per_lane, schedule, schedule.cost + work.count * each)
        return
    partials, whole = -(-shape.size // size), shape.whole_lanes(largest)
    may_scatter = work.kind is not None and target.chip.vendor is not Vendor.GENERIC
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
                group = Group(readers - 1, filled, target.lanes, (run - 1) * readers)
                if schedule := best_schedule(target, work, group, Goal.EVERY_VALUE):
                    rows = len(first_indices(work.count, group.scattered))
                    cost = schedule.cost + rows * _load_cost(target, work, per_lane, readers * run)
                    cost += 2 * (readers * run > 1)
                    if loaders < readers and not rereads(work.kind, run):
                        cost += 1 + rows * work.words
                    elif loaders.bit_count() > 1:
                        cost += 1
                    yield Readback(readers, per_lane, schedule, cost, run)


def _load_cost(target: Target, work: Work, per_lane: int, lanes: int) -> float:
    """One instruction loads four aligned words. Neighbours' odd shares break the alignment."""
    words = per_lane * work.words
    at_once = min(lowest_bit(words), 4) if lanes > 1 else 4
    per_load = 1.3 if target.chip.vendor is Vendor.AMD else 1.1  # AMD waits for each.
    return -(-words // at_once) * per_load + (per_lane - 1) * fold_cost(target.chip, work)
