"""Arithmetic on integers, bits and predicates."""

import numpy as np

from benchmarks.model.run import ModelError
from benchmarks.model.sass.listing import Instruction, is_predicate
from benchmarks.model.sass.timing import SPECIAL_FUNCTION
from benchmarks.model.sass.warp import Warp, handles, is_negated
from benchmarks.model.words import (
    COMBINERS,
    COMPARISONS,
    WORD,
    Lanes,
    Words,
    bytes_of,
    each_lane,
    population,
    reverse_bits,
    shift_right,
    signed,
)

_PREDICATES = 7


@handles("MOV UMOV R2UR", "alu")
def move(warp: Warp, ins: Instruction) -> None:
    warp.put(ins.values[0], warp.word(ins.values[1]))


@handles("SEL USEL", "alu")
def select(warp: Warp, ins: Instruction) -> None:
    result, a, b, condition = ins.operands
    warp.put(result, np.where(warp.predicate(condition), warp.word(a), warp.word(b)))


@handles("IADD3 UIADD3", "alu")
@handles("VIADD", "imad")
def add(warp: Warp, ins: Instruction) -> None:
    if ins.has("16x2"):
        a, b = map(warp.word, ins.values[1:])
        warp.put(ins.values[0], ((a >> 16) + (b >> 16)) << 16 | (a + b) & 0xFFFF)
    else:
        addends = (_addend(warp, operand) for operand in ins.values[1:])
        _put_sum(warp, ins, sum(addends) + _carry_in(warp, ins, 2))


@handles("LEA ULEA", "alu")
def shift_add(warp: Warp, ins: Instruction) -> None:
    """`(a << amount) + b`. With `HI`, the high word of a shift of 64 bits."""
    _, a, b, *high, amount = ins.values
    if not ins.has("HI"):
        shifted = warp.word(a) << int(amount, 0)
    else:
        wide = signed(warp.word(a)) if ins.has("SX32") else warp.word(high[0]) << 32 | warp.word(a)
        shifted = wide >> (32 - int(amount, 0))
    _put_sum(warp, ins, (shifted & WORD) + _addend(warp, b) + _carry_in(warp, ins, 1))


@handles("IMAD UIMAD", "imad")
def multiply_add(warp: Warp, ins: Instruction) -> None:
    result, a, b, c = ins.values
    product = warp.integer(a, ins.has("U32")) * warp.integer(b, ins.has("U32"))
    if not ins.has("WIDE", "HI"):
        warp.put(result, product + warp.word(c) + _carry_in(warp, ins, 1))
        return
    total = product + warp.pair(c) + _carry_in(warp, ins, 1)
    if ins.has("HI"):
        warp.put(result, total >> 32)
    else:
        warp.put_pair(result, total)
    if is_predicate(ins.operands[1]):
        warp.put(ins.operands[1], total.astype(np.uint64) < product.astype(np.uint64))


@handles("IDP", "imad")
def dot_product(warp: Warp, ins: Instruction) -> None:
    """Of four bytes, each signed or unsigned as its operand's modifier says."""
    form, *types = ins.modifiers
    if form != "4A":
        raise ModelError("no model of this form")
    *factors, c = map(warp.word, ins.values[1:])
    a, b = (
        signed(bytes_of(words), 8) if type_ == "S8" else bytes_of(words)
        for words, type_ in zip(factors, types, strict=True)
    )
    warp.put(ins.values[0], (a * b).sum(axis=0) + c)


@handles("IABS", "alu")
def absolute(warp: Warp, ins: Instruction) -> None:
    warp.put(ins.values[0], abs(signed(warp.word(ins.values[1]))))


@handles("IMNMX VIMNMX VIMNMX3 VIADDMNMX", "alu")
def extreme(warp: Warp, ins: Instruction) -> None:
    """The minimum if the last operand holds, else the maximum; of words, or of both halves."""
    if ins.has("RELU"):
        raise ModelError("no model of this form")
    bits = 16 if ins.has("S16x2", "U16x2") else 32
    mask = (1 << bits) - 1
    result = 0
    for shift in range(0, 32, bits):
        parts = [warp.word(operand) >> shift for operand in ins.values[1:]]
        if ins.opcode == "VIADDMNMX":
            parts = [parts[0] + parts[1], parts[2]]
        values = np.array(parts) & mask
        values = values if ins.has("U32", "U16x2") else signed(values, bits)
        chosen = np.where(warp.predicate(ins.operands[-1]), values.min(0), values.max(0))
        result |= (chosen & mask) << shift
    warp.put(ins.values[0], result)


@handles("ISETP UISETP", "alu")
def compare(warp: Warp, ins: Instruction) -> None:
    """`EX` compares high words, and takes the low words' verdict where they are equal."""
    a, b = (warp.integer(operand, ins.has("U32")) for operand in ins.values)
    holds = ins.pick(COMPARISONS)(a, b)
    if ins.has("EX"):
        holds = np.where(a == b, warp.predicate(ins.predicates[3]), holds)
    put_conditions(warp, ins, holds, ~holds)


def put_conditions(warp: Warp, ins: Instruction, first: Lanes, second: Lanes) -> None:
    """A comparison sets two predicates, each joined with a third."""
    join = ins.pick({name: COMBINERS[name] for name in ("AND", "OR", "XOR")})
    other = warp.predicate(ins.predicates[2])
    warp.put(ins.predicates[0], join(first, other))
    warp.put(ins.predicates[1], join(second, other))


@handles("LOP3 ULOP3", "alu")
def logic(warp: Warp, ins: Instruction) -> None:
    result, *sources, table = ins.values
    value = _truth_table(table, *map(warp.word, sources)) & WORD
    warp.put(result, value)
    if is_predicate(ins.operands[0]):
        warp.put(ins.operands[0], (value != 0) | warp.predicate(ins.operands[-1]))


@handles("PLOP3 UPLOP3", "alu")
def predicate_logic(warp: Warp, ins: Instruction) -> None:
    sources = [
        warp.word(operand) >> 31 == 1 if "SIGN" in operand else warp.predicate(operand)
        for operand in ins.operands[2:5]
    ]
    for result, table in zip(ins.operands[:2], ins.operands[5:], strict=True):
        warp.put(result, _truth_table(table, *sources))


@handles("SHF USHF", "alu")
def funnel_shift(warp: Warp, ins: Instruction) -> None:
    low, amount, high = map(warp.word, ins.values[1:])
    bits = 64 if ins.has("U64", "S64") else 32
    amount = amount % bits if ins.has("W") else np.minimum(amount, bits)
    value = high << 32 | low
    if ins.has("L"):
        value = value << amount
    else:
        value = value >> amount if ins.has("S32", "S64") else shift_right(value, amount)
    warp.put(ins.values[0], value >> 32 if ins.has("HI") else value)


@handles("PRMT UPRMT", "alu")
def permute_bytes(warp: Warp, ins: Instruction) -> None:
    """Each nibble selects one of eight bytes. Its top bit asks for that byte's sign instead."""
    if ins.modifiers:
        raise ModelError("no model of this form")
    low, selectors, high = map(warp.word, ins.values[1:])
    result = 0
    for k in range(4):
        selector = selectors >> 4 * k
        byte = ((high << 32 | low) >> 8 * (selector & 7)) & 255
        result |= np.where(selector & 8, (byte >> 7) * 255, byte) << 8 * k
    warp.put(ins.values[0], result)


@handles("SGXT USGXT", "alu")
def extend(warp: Warp, ins: Instruction) -> None:
    value, bits = map(warp.word, ins.values[1:])
    bits = np.minimum(bits, 32)
    warp.put(ins.values[0], value & ((1 << bits) - 1) if ins.has("U32") else signed(value, bits))


@handles("BMSK UBMSK", "alu")
def bit_mask(warp: Warp, ins: Instruction) -> None:
    start, bits = (np.minimum(warp.word(operand), 32) for operand in ins.values[1:])
    warp.put(ins.values[0], ((1 << bits) - 1) << start)


@handles("POPC UPOPC", "special", SPECIAL_FUNCTION)
def count_bits(warp: Warp, ins: Instruction) -> None:
    warp.put(ins.values[0], population(warp.word(ins.values[1])))


@handles("BREV UBREV", "special", SPECIAL_FUNCTION)
def reverse(warp: Warp, ins: Instruction) -> None:
    warp.put(ins.values[0], reverse_bits(warp.word(ins.values[1])))


@handles("FLO UFLO", "special", SPECIAL_FUNCTION)
def find_leading_one(warp: Warp, ins: Instruction) -> None:
    """Its position, or with `SH` its distance from the top. -1 if there is none."""
    position = each_lane(int.bit_length, warp.word(ins.values[1])) - 1
    warp.put(ins.values[0], np.where((position >= 0) & ins.has("SH"), 31 - position, position))


@handles("P2R", "alu")
def save_predicates(warp: Warp, ins: Instruction) -> None:
    result, _, old, mask = ins.operands
    shift = ins.pick({"B1": 8, "B2": 16, "B3": 24}, 0)
    bits = sum(warp.predicate(f"P{k}") * (1 << k) for k in range(_PREDICATES))
    field = warp.word(mask) << shift
    warp.put(result, (warp.word(old) & ~field) | (bits << shift & field))


@handles("R2P", "alu")
def restore_predicates(warp: Warp, ins: Instruction) -> None:
    _, source, mask = ins.operands
    bits = warp.word(source) >> 8 * int(source.partition(".B")[2] or 0)
    for k in range(_PREDICATES):
        if int(mask, 0) >> k & 1:
            warp.put(f"P{k}", (bits >> k & 1) == 1)


def _addend(warp: Warp, operand: str) -> Words:
    """Negation is a complement plus one, which matters to the carry."""
    return (~warp.word(operand[1:]) & WORD) + 1 if is_negated(operand) else warp.word(operand)


def _carry_in(warp: Warp, ins: Instruction, count: int) -> Words | int:
    return sum(warp.predicate(p) * 1 for p in ins.predicates[-count:]) if ins.has("X") else 0


def _put_sum(warp: Warp, ins: Instruction, total: Words) -> None:
    """The predicates that follow the result take the carries: three words can have two."""
    warp.put(ins.operands[0], total)
    for k, operand in enumerate(ins.operands[1:3]):
        if is_predicate(operand):
            warp.put(operand, (total >> 32) > k)


def _truth_table(table: str, a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    """Bit `4a + 2b + c` of the table, for each bit or predicate."""
    result = np.zeros_like(a)
    for row in range(8):
        if int(table, 0) >> row & 1:
            result |= (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
    return result
