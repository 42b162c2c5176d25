"""What a driver offers to the launcher, and the form in which it gets a kernel's arguments."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from xdsl_gpu_reduce.lowering.program import Options
from xdsl_gpu_reduce.simulator.machine.faults import Shape
from xdsl_gpu_reduce.simulator.values.elements import Array


@dataclass(slots=True)
class Pointer:
    memory: Array | int
    """An address on the device, or the host's bytes, which the driver must copy in.

    Arguments that hold the same array object share one buffer.
    """
    start: int = 0
    """Bytes from the start of `memory` to the address that the kernel gets."""
    is_written: bool = True
    """Whether the kernel may store to it. If so, the driver copies the host's bytes back."""
    is_foreign: bool = False
    """Whether a library other than the driver's owns it, and so must find the kernel finished."""


@dataclass(slots=True)
class Descriptor:
    """A memref. All numbers count elements, and agree with those that its type states."""

    pointer: Pointer
    offset: int
    sizes: Sequence[int]
    strides: Sequence[int]


Argument = Descriptor | Pointer | bytes
"""A bare `Pointer` is for `!llvm.ptr`. A scalar or a vector is its bytes, as in memory."""

LoadedKernel = Callable[[Sequence[Argument], Shape, int], None]
"""Launches with the arguments, the grid, and the bytes of dynamic workgroup memory."""


class Device(ABC):
    """The launcher checks each launch against these limits before it calls `load`."""

    name: str
    """For messages."""
    max_threads: int
    max_block: Shape

    @abstractmethod
    def max_grid(self, block: Shape) -> Shape: ...

    @abstractmethod
    def load(self, module: ModuleOp, entry: str, block: Shape, options: Options) -> LoadedKernel:
        """Lowers and compiles a copy of `module`, or raises `Refusal`.

        `module` holds one `gpu.module`, whose first op is the kernel `entry`. `options` has what
        the user asked for; where its chip is None, the device chooses.
        """

    def borrow(self, array: object) -> tuple[Any, Pointer] | None:
        """If `array` is in this device's memory: a view of it, and its first element's address.

        The view has NumPy's `ndim`, `shape`, `strides`, `flags` and `dtype`. Raises `ValueError`,
        with the end of a sentence that begins "but the array", if it cannot be used.
        """
        return None
