"""Plans how a group of lanes combines its values. A schedule is data; `butterfly.py` runs it.

Each step pairs the lanes that differ in one bit of their number:

    two-way   both lanes combine, and end with the same bits
    scatter   each keeps one of two values and sends the other, so both carry half as many
    one-way   only one lane ends with the result: the order is kept, and the other may be missing

Afterwards lanes collect what they lack from the lanes that hold it.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cache, partial

from xdsl.ir import SSAValue

from xdsl_gpu_reduce.bits import bits_of, log2, lowest_bit, next_power_of_two
from xdsl_gpu_reduce.dialects import gpu
from xdsl_gpu_reduce.lowering.amd import amd_moves
from xdsl_gpu_reduce.lowering.combiner import Kind
from xdsl_gpu_reduce.lowering.costs import Work, combine_cost, takes_dpp
from xdsl_gpu_reduce.lowering.moves import Move, Read, Route, Swap
from xdsl_gpu_reduce.lowering.redux import Shortcut, redux
from xdsl_gpu_reduce.lowering.shuffles import generic_moves, nvidia_moves
from xdsl_gpu_reduce.lowering.threads import Threads
from xdsl_gpu_reduce.targets import Target
from xdsl_gpu_reduce.targets.chips import Vendor


@dataclass(frozen=True)
class Group:
    bits: int
    """The bits of the lane number that differ within a group: `(size - 1) * stride`."""
    whole: int
    """In an aligned run of this many lanes, all have a value or none has. Low lanes fill first."""
    lanes: int
    """Lanes from here up do not exist."""
    scattered: int = 0
    """Lane bits that tell the values apart from the start."""


class Goal(Enum):
    EVERY_VALUE = auto()
    """Every lane ends with every result."""
    OWN_VALUES = auto()
    """Results may stay scattered."""
    HOLDERS_ONLY = auto()
    """Also, only the holders need have them."""


@dataclass(frozen=True)
class Step:
    bit: int
    move: Move
    scatters: bool = False
    guarded: bool = False
    """The partner may have no value."""


@dataclass(frozen=True)
class Schedule:
    cost: float
    steps: tuple[Step, ...] = ()
    scattered: int = 0
    """A run of lane bits. Their number is the low part of the index of a lane's values."""
    holders: tuple[int, int] = (0, 0)
    """The lanes that hold results in the end, as a mask and a value."""
    collect: tuple[Read, ...] = ()
    """The moves that bring the results: one for each number that the scattered bits spell."""
    shortcut: Shortcut | None = None


def first_indices(count: int, scattered: int) -> range:
    """A lane holds one value from each run of indices that starts here."""
    return range(0, count, 1 << scattered.bit_count())


@cache
def best_schedule(target: Target, work: Work, group: Group, goal: Goal) -> Schedule | None:
    """None if the chip cannot move values as the group needs."""
    found = filter(None, _candidates(target, work, group, goal))
    return min(found, key=lambda schedule: schedule.cost, default=None)


def _candidates(target: Target, work: Work, group: Group, goal: Goal) -> Iterator[Schedule | None]:
    build = partial(_build, target, work, group, goal)
    if work.kind is None:
        yield build(0, (group.bits, 0))
        return
    if work.delegated and group.bits:
        delegate = Shortcut(1, partial(_subgroup_reduce, work.kind, group.bits + 1))
        yield None if group.scattered else Schedule(work.count, shortcut=delegate)
        return
    if group.bits == group.lanes - 1 and (shortcut := redux(target.chip, work.kind, work.type)):
        yield Schedule(work.count * shortcut.price, shortcut=shortcut)
    ragged = group.bits & -group.whole
    two_way = group.bits & ~ragged
    yield build(0, (ragged, 0))
    if target.chip.vendor is Vendor.GENERIC:
        return
    if two_way & 32:  # Some chips cross rows more cheaply, or only, in one direction.
        yield build(0, (32, 0))
        yield build(0, (two_way & 48, two_way & 48))
    bits = [] if group.scattered else bits_of(two_way)
    for depth in range(1, min(len(bits), log2(next_power_of_two(work.count))) + 1):
        yield build(sum(bits[:depth]), (ragged, 0))
        yield build(sum(bits[-depth:]), (ragged, 0))


def _build(
    target: Target, work: Work, group: Group, goal: Goal, scatter: int, holders: tuple[int, int]
) -> Schedule | None:
    find = partial(_find_move, target, group.bits)
    one_way, side = holders
    steps: list[Step] = []

    pending = group.bits & ~one_way
    for bit in reversed(bits_of(scatter)):
        pending &= ~bit
        # Any pairing will do that stays among the lanes that have yet to meet.
        if not (move := find(Route(group.lanes, bit, free=pending, permutes=True))):
            return None
        steps.append(Step(bit, move, scatters=True))

    settled = 0
    while pending:
        moves = {bit: find(Route(group.lanes, bit, free=settled)) for bit in bits_of(pending)}
        offers = [Step(bit, move) for bit, move in moves.items() if move]
        if not offers:
            return None
        steps.append(min(offers, key=lambda step: _move_cost(target, step.move, work, 1)))
        settled |= steps[-1].bit
        pending &= ~settled

    for bit in bits_of(one_way):
        done = one_way & 2 * bit - 1
        if not (move := find(Route(group.lanes, bit, free=settled, readers=(done, side & done)))):
            return None
        steps.append(Step(bit, move, guarded=bit >= group.whole))

    scattered = scatter | group.scattered
    fixed = {Goal.EVERY_VALUE: one_way | scattered, Goal.OWN_VALUES: one_way}.get(goal, 0)
    numbers = range(min(work.count, 1 << (fixed & scattered).bit_count()) if fixed else 0)
    sources = (number * lowest_bit(scattered) | side for number in numbers)
    found = [find(Route(group.lanes, source, fixed, settled)) for source in sources]
    collect = tuple(move for move in found if isinstance(move, Read))
    if len(collect) < len(found):
        return None
    schedule = Schedule(0, tuple(steps), scattered, (0, 0) if fixed else holders, collect)
    return replace(schedule, cost=_cost(target, work, group, schedule))


@cache
def _find_move(target: Target, bits: int, route: Route) -> Move | None:
    offers: Iterable[Move]
    match target.chip.vendor:
        case Vendor.AMD:
            offers = amd_moves(route, target.chip)
        case Vendor.NVIDIA:
            offers = nvidia_moves(route)
        case Vendor.GENERIC:
            # At width 64 MLIR turns xor 16 into an instruction that RDNA lacks.
            offers = generic_moves(route, 64 if bits & 32 else min(target.lanes, 32))
    return next(filter(route.is_served_by, offers), None)


def _cost(target: Target, work: Work, group: Group, schedule: Schedule) -> float:
    cost = 0.0
    held = set(first_indices(work.count, group.scattered))
    for step in schedule.steps:
        before = len(held)
        if step.scatters:
            held = {index & ~(step.bit // lowest_bit(schedule.scattered)) for index in held}
        pairs = before - len(held)
        if isinstance(step.move, Swap):
            cost += (len(held) - pairs) * work.words  # A value swapped with itself is copied.
        elif pairs:
            cost += 1.5 + 2 * pairs * work.words
        cost += step.guarded * (1 + len(held) * work.words)
        cost += _move_cost(target, step.move, work, len(held)) + len(held) * combine_cost(
            target.chip, work
        )
    if schedule.collect:
        count = min(work.count, len(held) * len(schedule.collect))
        cost += _move_cost(target, schedule.collect[0], replace(work, kind=None), count)
    return cost


def _move_cost(target: Target, move: Move, work: Work, count: int) -> float:
    price, words = move.price, count * work.words
    per_word = 0 if price.fuses and takes_dpp(target.chip, work) else price.per_word
    return per_word * words + price.per_step


def _subgroup_reduce(kind: Kind, size: int, threads: Threads, value: SSAValue) -> SSAValue:
    cluster = None if size == threads.target.subgroup_size else size
    op = gpu.SubgroupReduceOp(value, kind.spelling, uniform=True, size=cluster)
    return threads.emit.insert(op)[0]
