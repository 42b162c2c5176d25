"""Makes up a kernel's arguments."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from xdsl_gpu_reduce.errors import Refusal
from xdsl_gpu_reduce.simulator import Launcher
from xdsl_gpu_reduce.simulator.execution.decoder import refusing
from xdsl_gpu_reduce.simulator.execution.kernels import size_operands
from xdsl_gpu_reduce.simulator.execution.signatures import (
    Given,
    parameter_names,
    parameter_position,
    parameter_type,
    static_number,
    static_shape,
)
from xdsl_gpu_reduce.simulator.machine.faults import Limits, Shape
from xdsl_gpu_reduce.simulator.machine.state import Datum, Machine, Session
from xdsl_gpu_reduce.simulator.memory.buffers import Buffer, MemRef, Space, to_words
from xdsl_gpu_reduce.simulator.memory.layout import Layout, is_buffer
from xdsl_gpu_reduce.simulator.ops.printing import format_scalars
from xdsl_gpu_reduce.simulator.values.elements import Array, Element, element_of, length_of
from xdsl_gpu_reduce.simulator.values.value import Value

_MAX_MADE_UP_ITEMS = 1 << 23


@dataclass(frozen=True)
class Memory:
    name: str
    layout: Layout
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    bits: Array
    """All scalars of the buffer, padding included. `Input.position` counts these."""

    def locate(self, position: int) -> str:
        """As in `%in[2, 5]`."""
        rest, indices = position * self.layout.element.size - self.offset, [0] * len(self.shape)
        for axis in sorted(range(len(indices)), key=lambda axis: -self.strides[axis]):
            indices[axis], rest = divmod(rest, self.strides[axis] or rest + 1)
        within = f"[{rest // self.layout.element.size}]" if self.layout.length > 1 else ""
        return f"{self.name}{indices}{within}"


@dataclass(frozen=True)
class Arguments:
    values: tuple[Memory | Value, ...]
    made_up: str
    """The sizes and scalars that a verdict depends on, in words."""

    @property
    def memories(self) -> dict[int, Memory]:
        return {i: value for i, value in enumerate(self.values) if isinstance(value, Memory)}

    def element(self, argument: int) -> Element:
        return self.memories[argument].layout.element

    def changed(self, changes: Mapping[int, tuple[Array, Array]]) -> "Arguments":
        """With new bits at some positions of some arguments."""
        values = list(self.values)
        for argument, (positions, bits) in changes.items():
            memory = self.memories[argument]
            values[argument] = memory = replace(memory, bits=memory.bits.copy())
            memory.bits[positions] = bits
        return replace(self, values=tuple(values))

    def bind(self, launcher: Launcher, session: Session) -> list[Datum]:
        bound: list[Datum] = list(self.values)
        for argument, memory in self.memories.items():
            layout, host = memory.layout, Machine(session)
            bound[argument] = layout.allocate(host, launcher.op, Space.GLOBAL, memory.shape)
            buffer: Buffer = bound[argument].buffer
            buffer.bytes[: buffer.size] = to_words(memory.bits, layout.element).view(np.uint8)
            buffer.mark_initialised(layout.element, argument)
        return bound


class ArgumentMaker:
    def __init__(self, launcher: Launcher, given: Given, limits: Limits) -> None:
        self._launcher, self._limits = launcher, limits
        self._parameters = launcher.parameters
        self.names = parameter_names(self._parameters)
        self._given = {
            parameter_position(launcher.op, self._parameters, key): value
            for key, value in given.items()
        }

    @property
    def guesses_integers(self) -> bool:
        return any(
            value.type.name in ("index", "integer_type")
            and i not in self._given
            and static_number(value) is None
            for i, value in enumerate(self._parameters)
        )

    def counts(self, threads: int) -> list[int]:
        """Values for integers that nothing fixes. They tend to be bounds, so one leaves a tail."""
        fewer = threads - threads // 3 if self.guesses_integers else threads
        return list(dict.fromkeys((threads, fewer)))

    def candidates(self, block: Shape, grid: Shape, blocks: int, count: int) -> Iterator[Arguments]:
        """Arguments to try until the kernel runs: ever larger, then fit to be indices."""
        n, least = math.prod(block) * blocks, 0
        seen: set[object] = set()
        for as_indices in (False, True):
            for rows, columns in ((blocks, n), (n, n), (blocks, 4 * n), (blocks, 64 * n)):
                with refusing(self._launcher.op):
                    shapes = self._shapes(rows, columns)
                    items = max(map(math.prod, shapes.values()), default=0)
                    least = least or items
                    small = items <= max(least, _MAX_MADE_UP_ITEMS)
                    if small and (key := (as_indices, *shapes.values())) not in seen:
                        seen.add(key)
                        yield self._make(shapes, block, grid, count, as_indices)

    def _shapes(self, rows: int, columns: int) -> dict[int, tuple[int, ...]]:
        shapes: dict[int, tuple[int, ...]] = {}
        for i, value in enumerate(self._parameters):
            if not is_buffer(value.type):
                continue
            known = static_shape(value)
            default = [*[rows] * (len(known) - 1), columns]
            shapes[i] = tuple(default[axis] if n is None else n for axis, n in enumerate(known))
            if i in self._given:
                shapes[i] = tuple(np.atleast_1d(self._given[i]).tolist())
                if not _fits(shapes[i], Layout(value.type).shape):
                    message = f"takes {value.type} as {self.names[i]}, not the shape {shapes[i]}"
                    raise Refusal(message, self._launcher.op)
        return shapes

    def _make(
        self,
        shapes: Mapping[int, tuple[int, ...]],
        block: Shape,
        grid: Shape,
        count: int,
        as_indices: bool,
    ) -> Arguments:
        op = self._launcher.op
        sizes = {}
        if op.name == "gpu.launch":
            operands = (*size_operands(op, "grid"), *size_operands(op, "block"))
            sizes = dict(zip(operands, (*grid, *block), strict=True))
        values: list[Memory | Value] = []
        made_up: list[str] = []
        for i, parameter in enumerate(self._parameters):
            if i in shapes:
                values.append(self._memory(i, shapes[i], as_indices))
                if None in static_shape(parameter):
                    made_up.append(f"{self.names[i]} of size {'x'.join(map(str, shapes[i]))}")
                continue
            element = element_of(parameter.type)
            # Floats differ, so that one cannot stand in for another.
            default = i + 0.5 if element.floating else min(count, max(element.sign - 1, 1))
            known = (self._given.get(i), sizes.get(parameter), static_number(parameter), default)
            chosen = next(number for number in known if number is not None)
            numbers = [chosen] * length_of(parameter.type) if np.ndim(chosen) == 0 else chosen
            values.append(value := self._launcher.scalar(numbers, i))
            made_up.append(f"{self.names[i]} = {format_scalars(value.bits, element)[0]}")
        return Arguments(tuple(values), ", ".join(made_up))

    def _memory(self, i: int, shape: tuple[int, ...], as_indices: bool) -> Memory:
        layout = Layout(parameter_type(self._parameters[i]))
        host = Machine(Session(self._limits))
        memref: MemRef = layout.allocate(host, self._launcher.op, Space.GLOBAL, shape)
        bits = _counting(layout.element, memref.buffer.size // layout.element.size, as_indices)
        strides = cast(tuple[int, ...], memref.strides)
        return Memory(self.names[i], layout, shape, strides, int(memref.offset), bits)


def _fits(shape: Sequence[object], declared: Sequence[int | None]) -> bool:
    return len(shape) == len(declared) and all(
        isinstance(n, int) and n >= 0 and d in (None, n)
        for n, d in zip(shape, declared, strict=True)
    )


def _counting(element: Element, size: int, as_indices: bool) -> Array:
    """1, 2, 3, ... Floats start again after 8, so that their sums stay exact for longer."""
    if element.floating is not None:
        return np.resize(element.encode(np.arange(1, 9)), size)
    return np.zeros(size, element.dtype) if as_indices else element.wrap(np.arange(1, size + 1))
