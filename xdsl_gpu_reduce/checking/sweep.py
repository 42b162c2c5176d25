"""Checks each kernel of a module at each block size."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from xdsl.ir import Operation

from xdsl_gpu_reduce.checking.arguments import ArgumentMaker, Given
from xdsl_gpu_reduce.checking.blind_spots import in_code, unreached
from xdsl_gpu_reduce.checking.comparison import Comparison
from xdsl_gpu_reduce.checking.harness import (
    Harness,
    Outcome,
    Pairing,
    blames_arguments,
    pair_kernels,
)
from xdsl_gpu_reduce.checking.launches import launched, promised
from xdsl_gpu_reduce.checking.report import Finding, Report, Verdict, summarise
from xdsl_gpu_reduce.errors import Refusal
from xdsl_gpu_reduce.simulator import Sizes, as_shape
from xdsl_gpu_reduce.simulator.execution.signatures import find_kernel
from xdsl_gpu_reduce.simulator.machine.faults import Fault, Limits, Shape
from xdsl_gpu_reduce.simulator.machine.state import Progress
from xdsl_gpu_reduce.simulator.values.attributes import keyword
from xdsl_gpu_reduce.simulator.values.terms import MAX_SIZE, Terms

# For a kernel that does not say: full and partial subgroups, few and many, odd and even.
SAMPLE_SIZES = (1, 3, 20, 32, 33, 64, 96, 100, 192, 256, 1000, 1024)
SAMPLE_SHAPES = ((5, 7, 1), (16, 8, 1), (4, 3, 6), (8, 8, 4))


def _sample(kernel: Operation) -> list[Shape]:
    """Threads must differ only along the axes that the kernel tells apart."""
    ids = (op for op in kernel.walk() if op.name in ("gpu.thread_id", "gpu.global_id"))
    read = [op.results[0] for op in ids if keyword(op, "dimension") != "x"]
    axes = {keyword(value.op, "dimension") for value in read if value.uses}
    if kernel.name == "gpu.launch":
        _, y, z = kernel.regions[0].blocks[0].args[3:6]
        axes |= {axis for axis, value in (("y", y), ("z", z)) if value.uses}
    shapes = [s for s in SAMPLE_SHAPES if "y" in axes and (s[2] == 1 or "z" in axes)]
    return [*map(as_shape, SAMPLE_SIZES), *shapes]


def choose_shapes(kernel: Operation, what: str, asked: Sequence[Shape]) -> list[Shape]:
    """The blocks or grids to run: those asked for, else those that the module launches."""
    fixed = promised(kernel, what)
    if asked and fixed and list(asked) != [fixed]:
        sizes = ",".join(map(str, fixed))
        raise Refusal(f"is made for the {what} {sizes}; leave out --{what}, or pass that", kernel)
    return list(asked) or launched(kernel, what)


def compare(
    source: Operation,
    lowered: Operation,
    *,
    kernel: str | None = None,
    chip: str | None = None,
    subgroup_size: int | None = None,
    blocks: Iterable[Sizes] = (),
    grid: Sizes | None = None,
    args: Given | None = None,
    limits: Limits | None = None,
    progress: Progress | None = None,
) -> Report:
    """Says whether the kernels of `lowered` compute what those of `source` do."""
    pairings = pair_kernels(source, lowered, kernel, chip, subgroup_size)
    asked, limits = [as_shape(block) for block in blocks], limits or Limits()
    ops = [find_kernel(source, pairing.name) for pairing in pairings]
    known = [choose_shapes(op, "block", asked) for op in ops]
    plans = [shapes or _sample(op) for shapes, op in zip(known, ops, strict=True)]
    done, total = 0, sum(map(len, plans))
    sections: dict[str, dict[Shape, Finding]] = {}
    for pairing, op, plan, shapes in zip(pairings, ops, plans, known, strict=True):
        grids = choose_shapes(op, "grid", [] if grid is None else [as_shape(grid)])
        harness = Harness(plan[0], (*grids, (1, 1, 1))[0], limits)
        try:
            sweep = _Sweep(pairing, harness, args or {}, guessed=not shapes)
        except Fault as fault:
            sections[pairing.title] = dict.fromkeys(plan, Finding(Verdict.WRONG, (str(fault),)))
            continue
        findings: dict[Shape, Finding] = {}
        for block in plan:
            findings[block] = sweep.check(block)
            if progress:
                progress(done := done + 1, total)
        sections[pairing.title] = dict(sweep.qualified(findings))
    return summarise(sections)


class _Sweep:
    def __init__(self, pairing: Pairing, harness: Harness, args: Given, guessed: bool) -> None:
        self._harness, self._guessed = harness, guessed
        self._source, self._lowered = pairing.launchers()
        self._maker = ArgumentMaker(self._source, args, harness.limits)
        self._reached: set[Operation] = set()
        self._other_paths = self._maker.guesses_integers
        """Whether other arguments might take the source another way."""

    def check(self, block: Shape) -> Finding:
        harness = self._harness
        harness.block = block
        # Until the tables grow large, sizes share the terms that they have in common.
        if max(harness.terms.size, harness.ordered_terms.size) > MAX_SIZE // 4:
            harness.terms, harness.ordered_terms = Terms(), Terms(keeps_order=True)
        findings: list[Finding] = []
        faulty: list[Outcome] = []
        for count in self._maker.counts(harness.threads):
            first = harness.first_run(self._source, self._maker, count)
            self._other_paths |= first.tracker.steerings > 0
            if first.fault:
                faulty.append(first)
                continue
            self._reached.update(reduction.op for reduction in first.tracker.reductions)
            findings.append(
                finding := Comparison(harness, self._source, self._lowered).decide(first)
            )
            if finding.verdict is Verdict.WRONG:
                has_scalars = len(first.arguments.values) > len(first.buffers)
                notes = [f"with {first.arguments.made_up}"] * has_scalars
                return replace(finding, lines=(*finding.lines, *notes))
        counted = [finding for finding in findings if not finding.idle]
        if not counted:
            return self._source_fault(faulty[0]) if faulty else findings[0]
        weakest = max(counted, key=lambda f: (f.verdict is Verdict.UNDECIDED, f.tried is not None))
        if weakest.verdict is not Verdict.RIGHT:
            return weakest
        lines = [line for finding in (weakest, *counted) for line in finding.lines]
        lines += (f"not checked, as the source faults: {run.arguments.made_up}" for run in faulty)
        if harness.blocks < math.prod(harness.grid):
            size = "x".join(map(str, harness.grid))
            lines.append(f"in the first {harness.blocks} blocks of the grid {size}")
        return replace(weakest, lines=tuple(dict.fromkeys(lines)))

    def _source_fault(self, run: Outcome) -> Finding:
        """The source is convicted only if nothing that we made up can be to blame."""
        unfit = blames_arguments(run.fault)
        if not (unfit or self._guessed or self._other_paths):
            return Finding(Verdict.WRONG, ("the source itself is wrong:", str(run.fault)))
        reason = "the source faults on made-up arguments; set them with --arg, --block and --grid"
        # A block size that we guessed may be too large for the kernel's memrefs.
        return Finding(Verdict.UNDECIDED, (reason, str(run.fault)), idle=unfit and self._guessed)

    def qualified(self, findings: dict[Shape, Finding]) -> Iterator[tuple[Shape, Finding]]:
        """Adds what no run has shown to each finding of `RIGHT`."""
        doubt = in_code(self._source, self._lowered)
        missed = unreached(self._source, self._reached)
        if missed and self._other_paths:
            doubt = doubt or f"{missed}; other arguments might reach it"
        for block, finding in findings.items():
            if finding.verdict is Verdict.RIGHT and doubt:
                finding = Finding(Verdict.UNDECIDED, (doubt,))
            elif finding.verdict is Verdict.RIGHT and missed:
                finding = replace(finding, lines=(*finding.lines, missed))
            yield block, finding
