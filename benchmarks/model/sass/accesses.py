"""Loads, stores and atomics, with the passes that shared memory needs for them."""

import numpy as np

from benchmarks.model.memory import Memory, bank_passes, most_contenders
from benchmarks.model.run import ModelError
from benchmarks.model.sass import timing
from benchmarks.model.sass.listing import Instruction
from benchmarks.model.sass.timing import LANES
from benchmarks.model.sass.warp import LANE, Warp, handles
from benchmarks.model.words import COMBINERS, Words, signed


@handles("LDC ULDC", latency=timing.CONSTANT_LOAD)
def load_constant(warp: Warp, ins: Instruction) -> None:
    if not ins.operands[1].startswith("c[0x0]"):
        raise ModelError("no model of this constant bank")
    _load(warp, ins, warp.sm.constants)


@handles("LDG", latency=timing.GLOBAL_LOAD)
def load_global(warp: Warp, ins: Instruction) -> None:
    _load(warp, ins, warp.sm.memory)
    if warp.start < timing.LOADS_RETURN:
        warp.start = timing.LOADS_RETURN - timing.GLOBAL_LOAD


@handles("STG")
def store_global(warp: Warp, ins: Instruction) -> None:
    _store(warp, ins, warp.sm.memory)
    warp.sm.last_store = max(warp.sm.last_store, warp.start)


@handles("LDS", latency=timing.SHARED_LOAD)
def load_shared(warp: Warp, ins: Instruction) -> None:
    _access_shared(warp, _load(warp, ins, warp.sm.shared), ins.size, is_store=False)


@handles("STS")
def store_shared(warp: Warp, ins: Instruction) -> None:
    _access_shared(warp, _store(warp, ins, warp.sm.shared), ins.size, is_store=True)


@handles("ATOMS", latency=timing.SHARED_ATOMIC)
def shared_atomic(warp: Warp, ins: Instruction) -> None:
    """`CAST` is a compare-and-swap that returns whether it swapped. `POPC` adds one."""
    if ins.has("64", "S64", "U64"):
        raise ModelError("no model of this form")
    addresses = warp.address(ins.operands[1])
    given = [warp.integer(operand, not ins.has("S32")) for operand in ins.operands[2:]]
    cells = warp.sm.shared.bytes.view(np.int32 if ins.has("S32") else np.uint32)
    old = np.zeros(LANES, np.int64)
    for lane in LANE[warp.active]:
        cell = addresses[lane] // 4
        old[lane] = cells[cell]
        if ins.has("CAS", "CAST"):
            new = given[1][lane] if old[lane] == given[0][lane] else old[lane]
        elif ins.has("POPC"):
            new = old[lane] + 1
        elif ins.has("EXCH"):
            new = given[0][lane]
        else:
            new = ins.pick(COMBINERS)(old[lane], given[0][lane])
        cells[cell] = np.int64(new).astype(cells.dtype)
    warp.put(ins.operands[0], (old == given[0]) * 1 if ins.has("CAST") else old)
    contenders = 1 if ins.has("POPC") else most_contenders(addresses[warp.active])
    warp.use_port(timing.ATOMIC_PASSES * contenders)


def _load(warp: Warp, ins: Instruction, memory: Memory) -> Words:
    addresses = warp.address(ins.operands[1])
    for offset, words in enumerate(memory.load(addresses[warp.active], ins.size)):
        value = np.zeros(LANES, np.int64)
        value[warp.active] = signed(words, 8 * ins.size) if ins.has("S8", "S16") else words
        warp.put(ins.operands[0], value, offset)
    return addresses


def _store(warp: Warp, ins: Instruction, memory: Memory) -> Words:
    addresses = warp.address(ins.operands[0])
    words = [warp.word(ins.operands[1], k)[warp.active] for k in range(max(ins.size // 4, 1))]
    memory.store(addresses[warp.active], ins.size, words)
    return addresses


def _access_shared(warp: Warp, addresses: Words, size: int, is_store: bool) -> None:
    """Accesses of 8 bytes go by half warps, and those of 16 by quarters, each with its conflicts.

    Twice as many lanes load together if they pair up on the same addresses. That rule is from
    microbenchmarks on NVIDIA's developer forum, and is assumed for sm_90.
    """
    active = warp.active
    if (addresses[active] % size).any():
        raise ModelError("misaligned access")
    warp.sm.shared.check_order(warp.index, addresses[active], size, is_store)
    together = min(LANES, timing.BYTES_PER_PASS // size)
    if size > 4 and not is_store:
        pairings = (LANE ^ 1, LANE ^ 2)
        if any((addresses == addresses[p])[active & active[p]].all() for p in pairings):
            together *= 2
    parts = (slice(start, start + together) for start in range(0, LANES, together))
    warp.use_port(sum(bank_passes(addresses[part][active[part]], size) for part in parts))
