"""Plans how a group of lanes combines its values. A schedule is data; `emit/` runs it.

Each step pairs the lanes that differ in one bit of their number:

    two-way         both lanes combine, and end with the same bits
    reduce-scatter  each keeps one of two values and sends the other, so both carry half as many
    one-way         only one lane gets the result: the order is kept, and the other may be missing

An all-gather then brings each lane the results that it lacks.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cache, partial

from xdsl_gpu_reduce.bits import bits_of, log2, lowest_bit, next_power_of_two
from xdsl_gpu_reduce.lowering.plan.costs import Hardware, Work, combine_cost
from xdsl_gpu_reduce.lowering.plan.routes import Move, Route, Shortcut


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
    """The run of lane bits that reduce-scatter steps used. See `Held` in `emit/butterfly.py`."""
    holders: tuple[int, int] = (0, 0)
    """The lanes that hold results in the end, as a mask and a value."""
    gather: tuple[Move, ...] = ()
    """The all-gather: move `n` reads the lane whose `scattered` bits have the value `n`."""
    shortcut: Shortcut | None = None


def first_indices(count: int, scattered: int) -> range:
    """A lane holds one value from each run of indices that starts here."""
    return range(0, count, 1 << scattered.bit_count())


@cache
def best_schedule(hardware: Hardware, work: Work, group: Group, goal: Goal) -> Schedule | None:
    """None if the chip cannot move values as the group needs."""
    found = filter(None, _candidates(hardware, work, group, goal))
    return min(found, key=lambda schedule: schedule.cost, default=None)


def _candidates(
    hardware: Hardware, work: Work, group: Group, goal: Goal
) -> Iterator[Schedule | None]:
    build = partial(_build, hardware, work, group, goal)
    if work.kind is None:
        yield build(0, (group.bits, 0))
        return
    if shortcut := hardware.shortcut(work, group.bits, group.lanes):
        yield None if group.scattered else Schedule(work.count * shortcut.price, shortcut=shortcut)
        if hardware.defers:
            return
    partial_bits = group.bits & -group.whole
    two_way = group.bits & ~partial_bits
    yield build(0, (partial_bits, 0))
    if hardware.is_portable:
        return
    if two_way & 32:  # Some chips cross rows more cheaply, or only, in one direction.
        yield build(0, (32, 0))
        yield build(0, (two_way & 48, two_way & 48))
    bits = [] if group.scattered else bits_of(two_way)
    for depth in range(1, min(len(bits), log2(next_power_of_two(work.count))) + 1):
        yield build(sum(bits[:depth]), (partial_bits, 0))
        yield build(sum(bits[-depth:]), (partial_bits, 0))


def _build(
    hardware: Hardware, work: Work, group: Group, goal: Goal, scatter: int, holders: tuple[int, int]
) -> Schedule | None:
    find = partial(_find_move, hardware, group.bits)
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
        steps.append(min(offers, key=lambda step: _move_cost(hardware, step.move, work, 1)))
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
    gather = tuple(move for move in found if move and not move.swaps)
    if len(gather) < len(found):
        return None
    schedule = Schedule(0, tuple(steps), scattered, (0, 0) if fixed else holders, gather)
    return replace(schedule, cost=_cost(hardware, work, group, schedule))


@cache
def _find_move(hardware: Hardware, bits: int, route: Route) -> Move | None:
    return next(filter(route.is_served_by, hardware.moves(route, bits)), None)


def _cost(hardware: Hardware, work: Work, group: Group, schedule: Schedule) -> float:
    cost = 0.0
    held = set(first_indices(work.count, group.scattered))
    for step in schedule.steps:
        before = len(held)
        if step.scatters:
            held = {index & ~(step.bit // lowest_bit(schedule.scattered)) for index in held}
        pairs = before - len(held)
        if step.move.swaps:
            cost += (len(held) - pairs) * work.words  # A value swapped with itself is copied.
        elif pairs:
            cost += 1.5 + 2 * pairs * work.words
        cost += step.guarded * (1 + len(held) * work.words)
        cost += _move_cost(hardware, step.move, work, len(held)) + len(held) * combine_cost(
            hardware, work
        )
    if schedule.gather:
        count = min(work.count, len(held) * len(schedule.gather))
        cost += _move_cost(hardware, schedule.gather[0], replace(work, kind=None), count)
    return cost


def _move_cost(hardware: Hardware, move: Move, work: Work, count: int) -> float:
    price, words = move.price, count * work.words
    per_word = 0 if price.fuses and hardware.fuses_move(work) else price.per_word
    return per_word * words + price.per_step
