"""Workgroup memory for exchanges, laid out so that one barrier each is free of races.

A thread may store its next partial while a slower one still loads the last. So a kernel's
exchanges alternate between the two halves of one buffer: whoever comes back to a half has passed
a barrier since it was read. Where the order of exchanges is decided at run time, each thread
keeps the double-buffer index in a variable.

A device function cannot know that index. Its exchanges share one module-level buffer, and wait
at a barrier of their own first.
"""

import math
from dataclasses import dataclass
from functools import cache
from itertools import count

from xdsl.dialects import memref as stock_memref
from xdsl.dialects.builtin import MemRefType, StringAttr, i8, i32
from xdsl.ir import Attribute, Block, SSAValue
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.rewriter import InsertPoint

from xdsl_gpu_reduce.dialects import gpu, memref, vector
from xdsl_gpu_reduce.ir.types import element_bits, is_vector, vector_of, word_count
from xdsl_gpu_reduce.lowering.emit import packing
from xdsl_gpu_reduce.lowering.emit.backend import Backend
from xdsl_gpu_reduce.lowering.emit.emitter import Emitter
from xdsl_gpu_reduce.lowering.emit.integers import Int

_ALIGNMENT = 16
_WORKGROUP = gpu.AddressSpaceAttr(gpu.AddressSpace.WORKGROUP)


@dataclass(frozen=True)
class Slot:
    """A place in a buffer of bytes. LLVM then merges the shifts of an address into one."""

    buffer: SSAValue
    offset: Int
    aligned: int = _ALIGNMENT
    """The address is a multiple of this."""

    def plus(self, index: Int | int, words: int) -> "Slot":
        step = 4 * words
        multiple = index * step if isinstance(index, int) else 0 if index.is_zero else step
        return Slot(self.buffer, self.offset + index * step, math.gcd(self.aligned, multiple))

    def store(self, value: SSAValue) -> None:
        emit = self.offset.emit
        parts = [value] if _is_native(value.type) else packing.to_words(emit, value)
        if len(parts) == 1:
            emit.effect("memref.store", [parts[0], self._view(parts[0].type)])
        else:
            whole, view = packing.from_elements(emit, parts), self._view(i32, len(parts))
            emit.insert(vector.StoreOp(whole, view, [Int.of(emit, 0).index()], self.aligned))

    def load(self, type: Attribute, count: int = 1) -> list[SSAValue]:
        emit = self.offset.emit
        if not _is_native(type):
            each = word_count(type)
            words = self.load(i32, each * count)
            starts = range(0, len(words), each)
            return [packing.from_words(emit, words[n : n + each], type) for n in starts]
        if count == 1:
            return [emit.value("memref.load", [self._view(type)], type)]
        view, first = self._view(type, count), [Int.of(emit, 0).index()]
        (whole,) = emit.insert(vector.LoadOp(view, first, vector_of(type, count), self.aligned))
        return packing.elements(emit, whole)

    def _view(self, element: Attribute, *shape: int) -> SSAValue:
        operands = (self.buffer, self.offset.index())
        return self.offset.emit.value("memref.view", operands, _shared(element, *shape))


def _is_native(type: Attribute) -> bool:
    return not is_vector(type) and element_bits(type) in (32, 64)


class KernelBuffer:
    """A workgroup attribution. Call `next` once for each exchange, in program order."""

    def __init__(
        self, emit: Emitter, kernel: gpu.KernelOp, words: int, exchanges: int | None
    ) -> None:
        """`exchanges` is their number, if they come in a fixed order."""
        self._half, self._index = 4 * words, count()
        self._memory = _attribution(emit, kernel, self._half * (1 if exchanges == 1 else 2))
        self._variable = None if exchanges else emit.variable(initial=0)

    def next(self, backend: Backend, emit: Emitter) -> Slot:
        if self._variable is None:
            offset = Int.of(emit, next(self._index) % 2 * self._half)
        else:
            offset = Int(emit, emit.read(self._variable))
            emit.write(self._variable, (offset ^ self._half).value)
        return Slot(self._memory, offset)


class ModuleBuffer:
    """A `memref.global` for the device functions in one block of symbols."""

    def __init__(self, symbols: Block, words: int, reused: bool, rewriter: PatternRewriter) -> None:
        taken = {op.get_attr_or_prop("sym_name") for op in symbols.ops}
        names = (f"all_reduce_buffer{f'_{n}' if n else ''}" for n in count())
        self._name = next(name for name in names if StringAttr(name) not in taken)
        self._type, self._reused = _shared(i8, 4 * words), reused
        declaration = memref.GlobalOp(self._name, self._type, alignment=_ALIGNMENT)
        rewriter.insert(declaration, InsertPoint.at_start(symbols))

    def next(self, backend: Backend, emit: Emitter) -> Slot:
        if self._reused:
            backend.barrier(emit)
        memory = emit.once(self, lambda: stock_memref.GetGlobalOp(self._name, self._type))
        return Slot(memory, Int.of(emit, 0))


def _attribution(emit: Emitter, kernel: gpu.KernelOp, size: int) -> SSAValue:
    if isinstance(kernel, gpu.FuncOp):
        return kernel.add_workgroup_attribution(_shared(i8, size), _ALIGNMENT)
    # A gpu.launch cannot state an alignment, so the element type has to. Doing without is no
    # option: LLVM takes any large array for 16-byte aligned, yet declares it to ptxas as less.
    rows = size // _ALIGNMENT
    memory = kernel.add_workgroup_attribution(_shared(vector_of(i8, _ALIGNMENT), rows))
    table = emit.once(memory, lambda: vector.TypeCastOp(memory, _shared(i8, rows, _ALIGNMENT)))
    flat = stock_memref.ReinterpretCastOp.from_dynamic
    return emit.once(table, lambda: flat(table, [0], [size], [1], _shared(i8, size)))


@cache
def _shared(element: Attribute, *shape: int) -> MemRefType:
    return MemRefType(element, shape, memory_space=_WORKGROUP)
