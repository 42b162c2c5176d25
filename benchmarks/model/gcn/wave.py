"""A wave's registers, how operands read them, and the table of what each opcode does."""

import functools
import re
from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import ArrayLike

from benchmarks.model.gcn.listing import Instruction, registers_of
from benchmarks.model.gcn.patterns import DPP, LANE, ROW, dpp_sources
from benchmarks.model.gcn.timing import LANES
from benchmarks.model.gcn.units import ComputeUnit
from benchmarks.model.run import ModelError
from benchmarks.model.words import UNDEFINED, WORD, Lanes, Words, as_float, as_words, signed

_FLOATS = {"f16": np.float16, "f32": np.float32, "f64": np.float64}
_SDWA_FIELDS = {f"BYTE_{k}": (8 * k, 8) for k in range(4)} | {"WORD_0": (0, 16), "WORD_1": (16, 16)}
"""The first bit and the width of each."""
_SOURCE_MODIFIERS = re.compile(r"^-(?=[vs|])|\||^(sext|neg|abs)\(|\)$")


@functools.cache
def uniform(value: int) -> Words:
    return np.full(LANES, value, np.int64)


def bits_of(type_name: str) -> int:
    return int(type_name[1:])


def decode(words: Words, type_name: str) -> np.ndarray:
    """The low bits as a number of that type. 64 bits stay an int64, even if they are unsigned."""
    if type_name[0] == "f":
        return as_float(words, _FLOATS[type_name])
    bits = bits_of(type_name)
    return signed(words, bits) if type_name[0] == "i" or bits == 64 else words & ((1 << bits) - 1)


def encode(values: ArrayLike, type_name: str) -> Words:
    if type_name[0] == "f":
        return as_words(values, _FLOATS[type_name])
    return decode(uniform(0) + values, f"u{bits_of(type_name)}")


class Wave:
    """A scalar register is held as 64 equal lanes, so that one arithmetic serves both kinds."""

    def __init__(self, cu: ComputeUnit, labels: dict[str, int], index: int, threads: int) -> None:
        self.cu, self.labels, self.index = cu, labels, index
        self.registers = {"v0": LANE + LANES * index}
        self.active = LANE + LANES * index < threads
        """The lanes that the current instruction writes."""
        self.pc = 0
        self.time = 0
        """The earliest cycle for its next instruction."""
        self.has_ended = False
        self.is_at_barrier = False
        self.pending: dict[str, list[int]] = {"vmcnt": [], "lgkmcnt": []}
        """For each counter, when its accesses will be done, the oldest first."""
        self.put_mask("exec", self.active)

    def word(self, register: str) -> Words:
        return self.registers.get(register, uniform(UNDEFINED))

    def bits(self, operand: str, type_name: str = "b32") -> Words:
        """The first two words of a register, or a constant as that type spells it."""
        if names := registers_of(operand):
            return self.word(names[0]) | (self.word(names[1]) << 32 if names[1:] else 0)
        if "." in operand:
            return encode(np.full(LANES, float(operand)), f"f{bits_of(type_name)}")
        value = uniform(int(operand, 0))
        if type_name == "f64" and operand.startswith("0x"):
            return value << 32
        return value if bits_of(type_name) == 64 else value & WORD

    def mask(self, operand: str) -> Lanes:
        return (self.bits(operand, "b64") >> LANE & 1).astype(bool)

    def source(self, ins: Instruction, position: int, operand: str, type_name: str) -> np.ndarray:
        """A value, after DPP, the choice of a byte or half, absolute value and negation."""
        words = self.bits(_SOURCE_MODIFIERS.sub("", operand), type_name)
        if position == 0 and "row_mask" in ins.options:
            words = self._move_by_dpp(ins, words)
        if field := _SDWA_FIELDS.get(ins.options.get(f"src{position}_sel", "")):
            start, width = field
            words = decode(words >> start, f"{'i' if 'sext' in operand else 'u'}{width}")
        elif "op_sel" in ins.options:
            words = words >> 16 * ins.flags("op_sel")[position]
        value = decode(words, type_name)
        value = abs(value) if "|" in operand or "abs(" in operand else value
        return -value if operand.startswith(("-v", "-s", "-|", "neg")) else value

    def sources(self, ins: Instruction, operands: list[str]) -> list[np.ndarray]:
        return [self.source(ins, k, operand, ins.types[-1]) for k, operand in enumerate(operands)]

    def put_words(self, registers: list[str], words: Iterable[ArrayLike]) -> None:
        """Vector registers are written in the active lanes, and scalar ones from lane 0."""
        for name, word in zip(registers, words, strict=False):
            if name[0] in "va" and not name.startswith("vcc"):
                self.registers[name] = np.where(self.active, word & WORD, self.word(name))
            else:
                self.registers[name] = np.full(LANES, np.ravel(word)[0] & WORD)

    def put(self, operand: str, value: ArrayLike) -> None:
        self.put_words(registers_of(operand), [value, value >> 32])

    def put_mask(self, operand: str, lanes: Lanes) -> None:
        self.put(operand, (lanes << LANE).sum())

    def put_scc(self, holds: Lanes) -> None:
        self.put("scc", holds * 1)

    def put_result(self, ins: Instruction, value: ArrayLike) -> None:
        words = encode(value, ins.types[0])
        if field := _SDWA_FIELDS.get(ins.options.get("dst_sel", "")):
            start, width = field
            written = ((1 << width) - 1) << start
            words = words << start & written
            if ins.options["dst_unused"] == "UNUSED_PRESERVE":
                words |= self.bits(ins.operands[0]) & ~written
        self.put(ins.operands[0], words)

    def _move_by_dpp(self, ins: Instruction, words: Words) -> Words:
        """A lane with no source reads zero under `bound_ctrl`, and otherwise does not write."""
        control = next(option for option in ins.options if option in DPP)
        lane, in_range = dpp_sources(control, ins.options[control])
        has_source = in_range & self.active[lane]
        in_rows = ins.number("row_mask") >> LANE // ROW
        in_banks = ins.number("bank_mask") >> LANE // 4 % 4
        writes = (in_rows & in_banks & 1).astype(bool)
        self.active = self.active & writes & (has_source | ("bound_ctrl" in ins.options))
        return np.where(has_source, words[lane], 0)


Handler = Callable[[Wave, Instruction], None]
_HANDLERS: list[tuple[re.Pattern[str], Handler]] = []


def handles(pattern: str, is_fallback: bool = False) -> Callable[[Handler], Handler]:
    """The pattern must match the whole opcode, and only a fallback's may overlap another."""

    def register(handler: Handler) -> Handler:
        _HANDLERS.insert(len(_HANDLERS) if is_fallback else 0, (re.compile(pattern), handler))
        return handler

    return register


@functools.cache
def handler_for(opcode: str) -> Handler:
    for pattern, handler in _HANDLERS:
        if pattern.fullmatch(opcode):
            return handler
    raise ModelError("no model of the opcode")
