"""Whole memrefs in global memory, seen as NumPy arrays."""

from typing import cast

import numpy as np
from xdsl.ir import Operation

from xdsl_gpu_reduce.simulator.machine.faults import Fault, Problem
from xdsl_gpu_reduce.simulator.memory.buffers import MemRef, from_words, to_words, word_of
from xdsl_gpu_reduce.simulator.memory.layout import Layout
from xdsl_gpu_reduce.simulator.values.elements import Array


def window(memref: MemRef, layout: Layout, per_byte: Array) -> Array:
    """The part of a buffer-sized array of bytes that the memref covers.

    Its axes are the memref's and one for the bytes of an item.
    """
    shape = (*cast(tuple[int, ...], memref.sizes), layout.length * layout.element.size)
    strides = (*cast(tuple[int, ...], memref.strides), 1)
    if 0 in shape:
        return np.empty(shape, np.uint8)
    return np.ndarray(shape, np.uint8, per_byte[: memref.buffer.size], int(memref.offset), strides)


def checked_window(op: Operation, memref: MemRef, layout: Layout, per_byte: Array) -> Array:
    if memref.buffer.freed:
        raise Fault(Problem.ADDRESS, op, "accesses memory that was freed")
    try:
        return window(memref, layout, per_byte)
    except (TypeError, ValueError):
        message = (
            f"is out of bounds: its memref reaches past the {memref.buffer.size} bytes allocated"
        )
        raise Fault(Problem.ADDRESS, op, message) from None


def read_array(memref: MemRef, layout: Layout) -> Array:
    """The bits, with a last axis for the elements of a vector."""
    words = window(memref, layout, memref.buffer.bytes).view(word_of(layout.element).dtype)
    return from_words(words, layout.element)


def write_array(memref: MemRef, layout: Layout, bits: Array) -> None:
    """Initialises a new buffer."""
    target = window(memref, layout, memref.buffer.bytes)
    if target.size:
        target[...] = to_words(bits.ravel(), layout.element).view(np.uint8).reshape(target.shape)
    memref.buffer.mark_initialised(layout.element)
