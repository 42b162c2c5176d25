"""Pairs a kernel with its lowering, and runs both on made-up arguments, for `check` and `draw`."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from xdsl_gpu_reduce.checking.arguments import ArgumentMaker, Arguments
from xdsl_gpu_reduce.errors import Refusal
from xdsl_gpu_reduce.passes import lower
from xdsl_gpu_reduce.simulator import Launcher, Sizes, as_shape
from xdsl_gpu_reduce.simulator.execution.signatures import (
    Given,
    find_kernel,
    kernels_in,
    launched,
    promised,
)
from xdsl_gpu_reduce.simulator.machine.faults import Fault, Limits, Problem, Shape
from xdsl_gpu_reduce.simulator.machine.state import Session
from xdsl_gpu_reduce.simulator.machine.trace import Event, Filter, Trace
from xdsl_gpu_reduce.simulator.memory.buffers import Buffer, from_words, scalar_bytes, word_of
from xdsl_gpu_reduce.simulator.values.elements import Array
from xdsl_gpu_reduce.simulator.values.terms import Term, Terms
from xdsl_gpu_reduce.simulator.values.tracking import Tracker, terms_at
from xdsl_gpu_reduce.simulator.values.value import Value
from xdsl_gpu_reduce.targets import Target, resolve_target
from xdsl_gpu_reduce.targets.chips import DEFAULT_CHIP

REDUCTIONS = (
    *("gpu.all_reduce", "gpu.subgroup_reduce"),
    *("collective.reduce", "collective.arg_reduce", "collective.scan"),
)


@dataclass(frozen=True)
class Outcome:
    """One run of one kernel."""

    arguments: Arguments
    buffers: dict[int, Buffer]
    tracker: Tracker
    fault: Fault | None
    written_globals: list[Operation]
    trace: list[Event]

    def bits(self, argument: int) -> Array:
        buffer, element = self.buffers[argument], self.arguments.element(argument)
        return from_words(buffer.bytes[: buffer.size].view(word_of(element).dtype), element)

    def writers(self, argument: int) -> Array:
        """For each scalar, the last thread that stored to it, or -1."""
        buffer, size = self.buffers[argument], self.arguments.element(argument).size
        assert buffer.shadow
        return buffer.shadow.writers[: buffer.size].reshape(-1, size).max(axis=1, initial=0) - 1

    def terms(self, argument: int, positions: Array) -> list[Term]:
        shadow, element = self.buffers[argument].shadow, self.arguments.element(argument)
        assert shadow
        where = scalar_bytes(positions[:, None] * element.size, element, 1)
        terms = shadow.load(where, element, np.zeros((1, 1), np.int64))[:, 0]
        value = Value(self.bits(argument)[positions], terms=terms)
        return terms_at(value, np.ones(len(positions), np.bool_))


@dataclass
class Harness:
    """A kernel, its lowering, and the target and launch that both run with."""

    name: str
    ops: tuple[Operation, Operation]
    target: Target
    given: Given
    limits: Limits
    block: Shape = (1, 1, 1)
    grid: Shape = (1, 1, 1)
    max_blocks: int = 4
    """Only this many blocks of the grid run."""
    terms: Terms = field(default_factory=Terms)
    ordered_terms: Terms = field(default_factory=lambda: Terms(keeps_order=True))
    make_tracker: Callable[[Terms], Tracker] = Tracker

    @property
    def title(self) -> str:
        return f"@{self.name} on {self.target.chip.name} with {self.target.lanes} lanes"

    def decode(self) -> None:
        """Call this before any run. Raises `Fault` if the chip lacks an instruction."""
        self.source, self.lowered = (
            Launcher(op, chip=self.target.chip.name, subgroup_size=self.target.lanes)
            for op in self.ops
        )
        types = [[p.type for p in each.parameters] for each in (self.lowered, self.source)]
        if types[0] != types[1]:
            listed = (", ".join(map(str, each)) for each in types)
            raise Refusal("takes ({}), but its source takes ({})".format(*listed), self.ops[1])
        self.maker = ArgumentMaker(self.source, self.given, self.limits)

    def shapes(self, what: str, asked: Iterable[Sizes | None]) -> list[Shape]:
        """Each `block` or `grid` to run: those asked for, else those that the module launches."""
        shapes = [as_shape(sizes) for sizes in asked if sizes is not None]
        if shapes and (fixed := promised(self.ops[0], what)) and shapes != [fixed]:
            message = f"is made for the {what} {','.join(map(str, fixed))}"
            raise Refusal(f"{message}; leave out `{what}`, or pass that", self.ops[0], what)
        return shapes or launched(self.ops[0], what)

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
        ordered: bool = False,
    ) -> Outcome:
        """`ordered` tracks terms that remember the order of float sums and products."""
        tracker = self.make_tracker(self.ordered_terms if ordered else self.terms)
        trace = Trace(traced, self.limits.memory) if traced else None
        session = Session(self.limits, tracker if tracked else None, trace, finds_global_races=True)
        bound, fault = arguments.bind(launcher, session), None
        try:
            launcher.run(session, bound, self.block, self.grid, self.max_blocks)
        except Fault as error:
            fault = error
        buffers = {i: bound[i].buffer for i in arguments.memories}
        written = [op for op, memref in session.globals.items() if memref.buffer.written]
        return Outcome(arguments, buffers, tracker, fault, written, trace.events if trace else [])

    def first_run(self, count: int) -> Outcome:
        """Runs the source on the first arguments that suit it, or else on the very first."""
        failed: list[Outcome] = []
        for arguments in self.maker.candidates(self.block, self.grid, self.blocks, count):
            run = self.run(self.source, arguments)
            if not blames_arguments(run.fault):
                return run
            failed = failed or [run]
        return failed[0]


def blames_arguments(fault: Fault | None) -> bool:
    """Whether other arguments might avoid the fault."""
    problems = (Problem.ADDRESS, Problem.OPERAND, Problem.LAUNCH, Problem.OVERWRITE)
    return fault is not None and fault.problem in problems


def pair_kernels(
    source: ModuleOp,
    lowered: ModuleOp,
    kernel: str | None,
    chip: str | None,
    subgroup_size: int | None,
    args: Given | None,
    limits: Limits | None,
) -> Iterator[Harness]:
    """Pairs kernels by name. On `generic` with no subgroup size, each is paired for 32 and 64."""
    sources, candidates = kernels_in(source), kernels_in(lowered)
    if kernel is not None or not sources:
        sources = {(kernel or "").removeprefix("@"): find_kernel(source, kernel)}
    sources = {name: op for name, op in sources.items() if _may_reduce(op)} or sources
    for name, op in sources.items():
        only = len(sources) == len(candidates) == 1
        if (other := next(iter(candidates.values())) if only else candidates.get(name)) is None:
            raise Refusal(f"the lowered module has no kernel @{name}")
        if (op.name == "gpu.launch") != (other.name == "gpu.launch"):
            raise Refusal(
                f"cannot be paired with the source's '{op.name}', because outlining reorders "
                "arguments; run `mlir-opt --gpu-kernel-outlining` on both files",
                other,
            )
        deciding = other if _names_target(other) else op
        target = resolve_target(deciding, chip, subgroup_size, DEFAULT_CHIP)
        for lanes in [target.subgroup_size] if target.subgroup_size else [32, 64]:
            yield Harness(
                name, (op, other), Target(target.chip, lanes), args or {}, limits or Limits()
            )


def lowered_copy(
    module: ModuleOp, chip: str | None, subgroup_size: int | None, tune: str | None
) -> ModuleOp:
    """Our lowering, for the chip that the simulator would choose."""
    if chip is None and not any(map(_names_target, kernels_in(module).values())):
        chip = DEFAULT_CHIP.name
    copy = module.clone()
    lower(copy, chip, subgroup_size, tune=tune)
    return copy


def _may_reduce(kernel: Operation) -> bool:
    return any(op.name in (*REDUCTIONS, "func.call") for op in kernel.walk())


def _names_target(kernel: Operation) -> bool:
    module = kernel.parent_op()
    return module is not None and module.get_attr_or_prop("targets") is not None
