"""A warp's registers and program counters, and the table of what each opcode does to them."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from benchmarks.model.sass.listing import SCOREBOARDS, Instruction
from benchmarks.model.sass.timing import LANES, OTHER_SCOREBOARD
from benchmarks.model.sass.units import Multiprocessor
from benchmarks.model.words import UNDEFINED, WORD, Lanes, Words, as_float, as_words, signed

LANE = np.arange(LANES, dtype=np.int64)
NO_LANES = np.zeros(LANES, bool)
ALL_LANES = ~NO_LANES
EXITED = 1 << 30
"""The program counter of a lane that has ended, or that the block does not have."""


@functools.cache
def uniform(word: int) -> Words:
    return np.full(LANES, word & WORD, np.int64)


@dataclass(frozen=True)
class Arrival:
    """A warp's part in a barrier."""

    barrier: int
    expected_warps: int | None
    """None for all that have not exited."""
    waits: bool
    join: Callable[[Lanes], int] | None
    """What `BAR.RED` makes of all the votes."""
    votes: Lanes | None


class Warp:
    """Each lane has its own program counter. The lanes with the lowest run next, together."""

    def __init__(self, sm: Multiprocessor, labels: dict[str, int], index: int, threads: int):
        self.sm, self.labels, self.index = sm, labels, index
        self.registers = {"RZ": uniform(0), "PT": ALL_LANES, "UPT": ALL_LANES}
        self.pcs = np.where(LANE + LANES * index < threads, 0, EXITED)
        self.pc = 0
        self.parked = NO_LANES
        """The lanes that wait for others to reconverge."""
        self.here = NO_LANES
        """The lanes at the current instruction."""
        self.active = NO_LANES
        """Those of them whose guard holds."""
        self.time = 0
        """The earliest cycle for its next instruction."""
        self.start = 0
        """When the current instruction's latency starts to run. A queue for a unit delays it."""
        self.scoreboards = [0] * SCOREBOARDS
        self.port_done = 0
        self.arrival: Arrival | None = None
        """Set by `BAR`, and cleared when the warp may go on."""
        self.barrier_result = 0

    @property
    def live(self) -> Lanes:
        return self.pcs != EXITED

    def use_port(self, passes: int) -> None:
        self.port_done = self.sm.occupy("port", self.start, passes)
        self.start = self.port_done - 1

    def predicate(self, operand: str) -> Lanes:
        value = self.registers.get(operand.lstrip("!"), NO_LANES)
        return ~value if operand[0] == "!" else value

    def word(self, operand: str, offset: int = 0) -> Words:
        """The word of an operand, or the one that lies `offset` words after it."""
        if operand[0] in "RU":
            return self.registers.get(_register(operand, offset), uniform(UNDEFINED))
        if operand[0] == "~":
            return ~self.word(operand[1:], offset) & WORD
        if is_negated(operand):
            return -self.word(operand[1:], offset) & WORD
        if operand.startswith("c[0x0]"):
            return self.sm.constants.load(self.address(operand) + 4 * offset, 4)[0]
        return uniform(int(operand, 0) >> 32 * offset)

    def integer(self, operand: str, unsigned: bool) -> Words:
        return self.word(operand) if unsigned else signed(self.word(operand))

    def pair(self, operand: str) -> Words:
        return self.word(operand) | self.word(operand, 1) << 32

    def mask(self, operand: str) -> Lanes:
        return (self.word(operand)[self.active][0] >> LANE & 1).astype(bool)

    def real(self, operand: str, ins: Instruction, dtype: DTypeLike = np.float32) -> np.ndarray:
        if operand[0] == "-" and operand[1] in "RUc|":
            return -self.real(operand[1:], ins, dtype)
        if operand[0] == "|":
            return abs(self.real(operand.replace("|", ""), ins, dtype))
        if operand[0] not in "RUc":  # An immediate of f64 is its high word.
            return as_float(uniform(ins.immediate) << 32 * (dtype is np.float64), dtype)
        if dtype is np.float64:
            return as_float(self.pair(operand), dtype)
        return as_float(self.word(operand) >> 16 * operand.endswith(".H1"), dtype)

    def address(self, operand: str) -> Words:
        """Of `[R2.X4+UR4+0x10]` and the like. Every address here fits in the low word."""
        total = 0
        for term in operand[operand.rindex("[") + 1 : -1].split("+"):
            total = total + self.word(term) * int(term.partition(".X")[2] or 1)
        return total & WORD

    def put(self, operand: str, value: ArrayLike, offset: int = 0) -> None:
        """Writes a register or a predicate in the active lanes, or a uniform one in all."""
        if operand in ("RZ", "URZ", "PT", "UPT"):
            return
        if "P" in operand:
            name, old = operand, self.predicate(operand)
        else:
            name = _register(operand, offset)
            old, value = self.word(name), value & WORD
        value = np.where(self.active, value, old)
        self.registers[name] = np.full(LANES, value[self.active][0]) if name[0] == "U" else value

    def put_pair(self, operand: str, value: Words) -> None:
        self.put(operand, value)
        self.put(operand, value >> 32, 1)

    def put_real(self, operand: str, value: ArrayLike, dtype: DTypeLike = np.float32) -> None:
        put = self.put_pair if dtype is np.float64 else self.put
        put(operand, as_words(value, dtype))


def is_negated(operand: str) -> bool:
    return operand[0] == "-" and not operand[1].isdigit()


@functools.cache
def _register(operand: str, offset: int) -> str:
    kind, number = re.findall(r"^(U?R)(\d+|Z)", operand)[0]
    return "RZ" if number == "Z" else f"{kind}{int(number) + offset}"


Handler = Callable[[Warp, Instruction], None]
"""Executes one instruction for the active lanes, of which there is at least one."""


@dataclass(frozen=True)
class Opcode:
    execute: Handler
    pipe: str | None
    """A key of `PIPE_CYCLES`, if the instruction needs more than its slot to issue in."""
    latency: int
    """Until its write scoreboard is released. Fixed latencies are in the stall counts."""


OPCODES: dict[str, Opcode] = {}


def handles(
    opcodes: str, pipe: str | None = None, latency: int = OTHER_SCOREBOARD
) -> Callable[[Handler], Handler]:
    """Opcodes with a leading U run on the uniform datapath, and take no pipe."""

    def register(handler: Handler) -> Handler:
        for opcode in opcodes.split():
            OPCODES[opcode] = Opcode(handler, None if opcode[0] == "U" else pipe, latency)
        return handler

    return register
