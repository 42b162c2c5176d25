"""Branches, waits and barriers, and the comparisons and selections that steer them."""

import re

import numpy as np

from benchmarks.model.gcn.formulas import FORMULAS
from benchmarks.model.gcn.listing import Instruction
from benchmarks.model.gcn.timing import ISSUE, TAKEN_BRANCH
from benchmarks.model.gcn.wave import Wave, bits_of, handles
from benchmarks.model.words import COMPARISONS, Lanes, as_words, signed

_TESTS = COMPARISONS | {
    "LG": COMPARISONS["NE"],
    "O": lambda a, b: ~np.isnan(a) & ~np.isnan(b),
    "U": lambda a, b: np.isnan(a) | np.isnan(b),
}


@handles("s_setprio|buffer_inv|buffer_wbl2")
def nothing(wave: Wave, ins: Instruction) -> None:
    """These only take their turn."""


@handles("s_endpgm")
def end(wave: Wave, ins: Instruction) -> None:
    wave.has_ended = True


@handles("s_barrier")
def barrier(wave: Wave, ins: Instruction) -> None:
    wave.is_at_barrier = True


@handles("s_nop")
def nop(wave: Wave, ins: Instruction) -> None:
    wave.time += ISSUE * int(ins.operands[0], 0)


@handles("s_waitcnt")
def wait(wave: Wave, ins: Instruction) -> None:
    for counter, allowed in re.findall(r"(vmcnt|lgkmcnt)\((\d+)\)", ins.text):
        pending = wave.pending[counter]
        while len(pending) > int(allowed):
            wave.time = max(wave.time, pending.pop(0) + ISSUE)


@handles(r"s_branch|s_cbranch_(scc[01]|vccn?z|execn?z)")
def branch(wave: Wave, ins: Instruction) -> None:
    condition = re.search(r"(scc|vcc|exec)(.*)", ins.opcode)
    if not condition or bool(wave.bits(condition[1])[0]) == (condition[2] in ("1", "nz")):
        wave.pc = wave.labels[ins.operands[0]]
        wave.time += TAKEN_BRANCH - ISSUE


@handles(r"s_\w+_saveexec_b64")
def save_exec(wave: Wave, ins: Instruction) -> None:
    old = wave.bits("exec")
    new = FORMULAS[ins.stem.removesuffix("_saveexec")](64, wave.bits(ins.operands[1], "b64"), old)
    wave.put(ins.operands[0], old)
    wave.put("exec", new)
    wave.put_scc(new != 0)


@handles(r"s_cmpk?_\w+")
def compare_scalars(wave: Wave, ins: Instruction) -> None:
    a, b = wave.sources(ins, ins.operands)
    if ins.stem.startswith("cmpk") and ins.types == ["i32"]:
        b = signed(b, 16)
    wave.put_scc(_compare(ins, a, b))


@handles(r"s_bitcmp[01]_b\d\d")
def compare_bit(wave: Wave, ins: Instruction) -> None:
    value, bit = wave.sources(ins, ins.operands)
    wave.put_scc((value >> bit % bits_of(ins.types[0]) & 1) == int(ins.stem[-1]))


@handles(r"v_cmpx?_(?!class)\w+")
def compare_lanes(wave: Wave, ins: Instruction) -> None:
    holds = _compare(ins, *wave.sources(ins, ins.operands[1:])) & wave.active
    wave.put_mask(ins.operands[0], holds)
    if ins.stem.startswith("cmpx"):
        wave.put_mask("exec", holds)


@handles(r"v_cmp_class_f\d\d")
def classify(wave: Wave, ins: Instruction) -> None:
    """Bit 1 of the mask asks for NaN, and bits 2 to 9 for the classes from -inf up to +inf."""
    value = wave.source(ins, 0, ins.operands[1], ins.types[0])
    size = abs(value)
    rank = (size > 0) * 1 + (size >= np.finfo(value.dtype).tiny) + np.isinf(size)
    bit = np.where(np.isnan(value), 1, np.where(np.signbit(value), 5 - rank, 6 + rank))
    is_asked = (wave.bits(ins.operands[2]) >> bit & 1).astype(bool)
    wave.put_mask(ins.operands[0], is_asked & wave.active)


@handles(r"s_cselect_b\d\d")
def select_scalar(wave: Wave, ins: Instruction) -> None:
    wave.put_result(ins, np.where(wave.bits("scc"), *wave.sources(ins, ins.operands[1:])))


@handles("v_cndmask_b32")
def select_lanes(wave: Wave, ins: Instruction) -> None:
    """Its sources are read as floats, because they may be negated as such."""
    a, b = (wave.source(ins, k, ins.operands[k + 1], "f32") for k in (0, 1))
    wave.put_result(ins, as_words(np.where(wave.mask(ins.operands[3]), b, a)))


def _compare(ins: Instruction, a: np.ndarray, b: np.ndarray) -> Lanes:
    """A leading N, as in `nlt`, inverts the comparison, so that it holds for NaN."""
    kind = ins.stem.split("_")[1].upper()
    if ins.types[-1] == "u64":
        a, b = a.astype(np.uint64), b.astype(np.uint64)
    return _TESTS[kind](a, b) if kind in _TESTS else ~_TESTS[kind.removeprefix("N")](a, b)
