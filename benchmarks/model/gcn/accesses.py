"""Loads, stores and atomics, with the passes that the LDS needs for them."""

import re

import numpy as np

from benchmarks.model.gcn import timing
from benchmarks.model.gcn.listing import Instruction, registers_of
from benchmarks.model.gcn.patterns import LANE
from benchmarks.model.gcn.wave import Wave, bits_of, decode, handles, uniform
from benchmarks.model.memory import FIRST_BUFFER, Memory, bank_passes, most_contenders
from benchmarks.model.words import COMBINERS, WORD, Words, as_words, signed

_WIDE_READ_PASS = LANE // 32 * 4 + np.array(timing.WIDE_READ_PASS_OF_QUAD)[LANE // 4 % 8]
_BASE_IN_DESCRIPTOR = (1 << 48) - 1


@handles(r"s_load_dword\w*")
def load_scalars(wave: Wave, ins: Instruction) -> None:
    cu = wave.cu
    addresses = wave.bits(ins.operands[1]) + wave.bits(ins.operands[2]) + ins.number("offset")
    wave.active = LANE == 0
    _load(wave, ins, cu.memory, registers_of(ins.operands[0]), addresses)
    is_argument = addresses[0] < FIRST_BUFFER
    done = cu.now + timing.SCALAR_LOAD if is_argument else cu.global_load_done()
    wave.pending["lgkmcnt"].append(done)


@handles(r"(global|buffer)_(load|store)_\w+")
def access_global(wave: Wave, ins: Instruction) -> None:
    cu = wave.cu
    data, offset, base = ins.operands[:3]
    if ins.opcode.startswith("global_store"):
        data, offset = offset, data
    addresses = ins.number("offset") + (uniform(0) if offset == "off" else wave.bits(offset))
    if ins.opcode.startswith("buffer"):
        # The third word of a buffer's descriptor is its size. Lanes beyond it are dropped.
        wave.active = wave.active & (addresses < wave.word(registers_of(base)[2]))
        addresses += (wave.bits(base) & _BASE_IN_DESCRIPTOR) + wave.bits(ins.operands[3])
    elif base != "off":
        addresses += wave.bits(base)
    if "load" in ins.opcode:
        _load(wave, ins, cu.memory, registers_of(data), addresses)
        wave.pending["vmcnt"].append(cu.global_load_done())
    else:
        _store(wave, ins, cu.memory, registers_of(data), addresses)
        wave.pending["vmcnt"].append(cu.now)  # Waiting for a store is not the collective's cost.
        if wave.active.any():
            cu.last_store = max(cu.last_store, cu.now)


@handles(r"ds_(read|write)(2|2st64)?_[biu]\d+(_d16|_d16_hi)?")
def access_lds(wave: Wave, ins: Instruction) -> None:
    """`read2` and `write2` make two accesses, whose offsets count elements or 64 of them."""
    shared, is_load = wave.cu.shared, "read" in ins.opcode
    size, _ = _size_of(ins)
    offsets = [ins.number("offset")]
    if "2" in ins.stem:
        unit = size * 64 if "st64" in ins.stem else size
        offsets = [unit * ins.number("offset0"), unit * ins.number("offset1")]
    base = wave.bits(ins.operands[1 if is_load else 0])
    words = max(size // 4, 1)
    passes = 0
    for k, offset in enumerate(offsets):
        addresses = (base + offset) & WORD
        shared.check_order(wave.index, addresses[wave.active], size, not is_load)
        if is_load:
            registers = registers_of(ins.operands[0])[k * words : (k + 1) * words]
            _load(wave, ins, shared, registers, addresses)
        else:
            _store(wave, ins, shared, registers_of(ins.operands[k + 1]), addresses)
        groups = _served_together(wave, addresses, size, is_load)
        passes += sum(bank_passes(group, size) for group in groups)
    wave.pending["lgkmcnt"].append(wave.cu.use_lds(passes))


@handles(r"ds_(add|min|max|and|or|xor)(_rtn)?_[biuf](32|64)")
def lds_atomic(wave: Wave, ins: Instruction) -> None:
    type_name, size = ins.types[0], bits_of(ins.types[0]) // 8
    addresses = wave.bits(ins.operands[-2]) + ins.number("offset")
    cells = wave.cu.shared.bytes.view(f"{type_name[0].replace('b', 'u')}{size}")
    values = decode(wave.bits(ins.operands[-1]), type_name).astype(cells.dtype)
    combine = (COMBINERS | {"MIN": np.fmin, "MAX": np.fmax})[ins.stem.split("_")[0].upper()]
    old = np.zeros_like(values)
    for lane in LANE[wave.active]:
        old[lane] = cells[addresses[lane] // size]
        cells[addresses[lane] // size] = combine(old[lane], values[lane])
    if "rtn" in ins.stem:
        wave.put(ins.operands[0], as_words(old, old.dtype))
    contenders = sum(map(most_contenders, _served_together(wave, addresses, 4, is_load=False)))
    wave.pending["lgkmcnt"].append(wave.cu.use_lds(timing.ATOMIC_PASSES * contenders))


def _served_together(wave: Wave, addresses: Words, size: int, is_load: bool) -> list[Words]:
    """The active lanes' addresses, in the groups that one pass serves if they do not conflict."""
    if size > 8:
        pass_of = _WIDE_READ_PASS if is_load else LANE // (timing.BYTES_PER_PASS // 16)
    else:
        pass_of = LANE // (timing.BYTES_PER_PASS // max(size, 4))
    return [addresses[wave.active & (pass_of == k)] for k in np.unique(pass_of[wave.active])]


def _size_of(ins: Instruction) -> tuple[int, bool]:
    """The bytes at each address, and whether a short load extends their sign."""
    if found := re.search(r"dword(?:x(\d+))?", ins.opcode):
        return 4 * int(found[1] or 1), False
    if found := re.search(r"_([su]?)(byte|short)", ins.opcode):
        return (1 if found[2] == "byte" else 2), found[1] == "s"
    return bits_of(ins.types[0]) // 8, ins.types[0][0] == "i"


def _load(
    wave: Wave, ins: Instruction, memory: Memory, registers: list[str], addresses: Words
) -> None:
    size, extends_sign = _size_of(ins)
    words = np.zeros((max(size // 4, 1), timing.LANES), np.int64)
    words[:, wave.active] = memory.load(addresses[wave.active], size)
    if extends_sign:
        words = signed(words, 8 * size)
    if "d16" in ins.opcode:  # With ECC, as on gfx942, the other half is cleared.
        words = (words & 0xFFFF) << 16 * ins.opcode.endswith("hi")
    wave.put_words(registers, words)


def _store(
    wave: Wave, ins: Instruction, memory: Memory, registers: list[str], addresses: Words
) -> None:
    shift = 16 * ins.opcode.endswith("d16_hi")
    words = [wave.word(register)[wave.active] >> shift for register in registers]
    memory.store(addresses[wave.active], _size_of(ins)[0], words)
