"""One run of one kernel on made-up arguments, and the pairs of kernels that are compared."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from xdsl.ir import Operation

from xdsl_gpu_reduce.checking.arguments import ArgumentMaker, Arguments
from xdsl_gpu_reduce.errors import Refusal
from xdsl_gpu_reduce.simulator import Launcher
from xdsl_gpu_reduce.simulator.execution.signatures import find_kernel, kernels_in
from xdsl_gpu_reduce.simulator.machine.faults import Fault, Limits, Problem, Shape
from xdsl_gpu_reduce.simulator.machine.state import Session
from xdsl_gpu_reduce.simulator.machine.trace import Event, Filter, Trace
from xdsl_gpu_reduce.simulator.memory.buffers import Buffer, from_words, scalar_bytes, word_of
from xdsl_gpu_reduce.simulator.values.elements import Array, Element
from xdsl_gpu_reduce.simulator.values.terms import Term, Terms
from xdsl_gpu_reduce.simulator.values.tracking import Tracker, terms_at
from xdsl_gpu_reduce.simulator.values.value import Value
from xdsl_gpu_reduce.targets import resolve_target
from xdsl_gpu_reduce.targets.chips import DEFAULT_CHIP

REDUCTIONS = ("gpu.all_reduce", "gpu.subgroup_reduce")


@dataclass(frozen=True)
class Outcome:
    arguments: Arguments
    buffers: dict[int, Buffer]
    tracker: Tracker
    fault: Fault | None
    written_globals: list[Operation]
    trace: list[Event]

    def _element(self, argument: int) -> Element:
        return self.arguments.memories[argument].layout.element

    def bits(self, argument: int) -> Array:
        buffer, element = self.buffers[argument], self._element(argument)
        return from_words(buffer.bytes[: buffer.size].view(word_of(element).dtype), element)

    def writers(self, argument: int) -> Array:
        """For each scalar, the last thread that stored to it, or -1."""
        buffer, size = self.buffers[argument], self._element(argument).size
        assert buffer.shadow
        return buffer.shadow.writers[: buffer.size].reshape(-1, size).max(axis=1, initial=0) - 1

    def terms(self, argument: int, positions: Array) -> list[Term]:
        shadow, element = self.buffers[argument].shadow, self._element(argument)
        assert shadow
        where = scalar_bytes(positions[:, None] * element.size, element, 1)
        terms = shadow.load(where, element, np.zeros((1, 1), np.int64))[:, 0]
        value = Value(self.bits(argument)[positions], terms=terms)
        return terms_at(value, np.ones(len(positions), np.bool_))


@dataclass
class Harness:
    """What the runs at one block size share."""

    block: Shape
    grid: Shape
    limits: Limits
    max_blocks: int = 4
    """Only this many blocks of the grid run."""
    terms: Terms = field(default_factory=Terms)
    ordered_terms: Terms = field(default_factory=lambda: Terms(keeps_order=True))
    make_tracker: Callable[[Terms], Tracker] = Tracker

    @property
    def blocks(self) -> int:
        return min(math.prod(self.grid), self.max_blocks)

    @property
    def threads(self) -> int:
        return math.prod(self.block) * self.blocks

    def run(
        self,
        launcher: Launcher,
        arguments: Arguments,
        tracked: bool = True,
        traced: Filter | None = None,
    ) -> Outcome:
        tracker = self.make_tracker(self.terms)
        trace = Trace(traced, self.limits.memory) if traced else None
        session = Session(self.limits, tracker if tracked else None, trace, forbid_overwrites=True)
        bound, fault = arguments.bind(launcher, session), None
        try:
            launcher.run(session, bound, self.block, self.grid, self.max_blocks)
        except Fault as error:
            fault = error
        buffers = {i: bound[i].buffer for i in arguments.memories}
        written = [op for op, memref in session.globals.items() if memref.buffer.written]
        return Outcome(arguments, buffers, tracker, fault, written, trace.events if trace else [])

    def first_run(self, launcher: Launcher, maker: ArgumentMaker, count: int) -> Outcome:
        """On the first arguments that suit the kernel, or else on the very first."""
        failed: list[Outcome] = []
        for arguments in maker.candidates(self.block, self.grid, self.blocks, count):
            run = self.run(launcher, arguments)
            if not blames_arguments(run.fault):
                return run
            failed = failed or [run]
        return failed[0]


def blames_arguments(fault: Fault | None) -> bool:
    """Whether other arguments might avoid the fault."""
    problems = (Problem.ADDRESS, Problem.OPERAND, Problem.LAUNCH, Problem.OVERWRITE)
    return fault is not None and fault.problem in problems


@dataclass(frozen=True)
class Pairing:
    """A kernel, its lowering, and the target that both run on."""

    name: str
    source: Operation
    lowered: Operation
    lowered_name: str
    chip: str
    subgroup_size: int

    @property
    def title(self) -> str:
        return f"@{self.name} on {self.chip} with {self.subgroup_size} lanes"

    def launchers(self) -> tuple[Launcher, Launcher]:
        """Raises `Fault` if either needs an instruction that the chip lacks."""
        source, lowered = (
            Launcher(module, name, chip=self.chip, subgroup_size=self.subgroup_size)
            for module, name in ((self.source, self.name), (self.lowered, self.lowered_name))
        )
        expected, found = ([p.type for p in each.parameters] for each in (source, lowered))
        if expected != found:
            listed = [", ".join(map(str, types)) for types in (found, expected)]
            raise Refusal("takes ({}), but its source takes ({})".format(*listed), lowered.op)
        return source, lowered


def pair_kernels(
    source: Operation,
    lowered: Operation,
    kernel: str | None,
    chip: str | None,
    subgroup_size: int | None,
) -> list[Pairing]:
    """Pairs kernels by name. On `generic` with no subgroup size, each is paired for 32 and 64."""
    sources, candidates = kernels_in(source), kernels_in(lowered)
    if kernel is not None or not sources:
        sources = {(kernel or "").removeprefix("@"): find_kernel(source, kernel)}
    sources = {name: op for name, op in sources.items() if _may_reduce(op)} or sources
    pairings: list[Pairing] = []
    for name, op in sources.items():
        other = next(iter(candidates)) if len(sources) == len(candidates) == 1 else name
        if other not in candidates:
            raise Refusal(f"the lowered module has no kernel @{name}")
        if (op.name == "gpu.launch") != (candidates[other].name == "gpu.launch"):
            raise Refusal(
                f"cannot be paired with the source's '{op.name}', because outlining reorders "
                "arguments; run `mlir-opt --gpu-kernel-outlining` on both files",
                candidates[other],
            )
        deciding = candidates[other] if names_target(candidates[other]) else op
        target = resolve_target(deciding, chip, subgroup_size, DEFAULT_CHIP)
        sizes = [target.subgroup_size] if target.subgroup_size else [32, 64]
        pairings += (Pairing(name, source, lowered, other, target.chip.name, n) for n in sizes)
    return pairings


def _may_reduce(kernel: Operation) -> bool:
    return any(op.name in (*REDUCTIONS, "func.call") for op in kernel.walk())


def names_target(kernel: Operation) -> bool:
    module = kernel.parent_op()
    return module is not None and module.get_attr_or_prop("targets") is not None
