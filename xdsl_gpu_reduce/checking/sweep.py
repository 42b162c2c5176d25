"""Checks one kernel at each block size."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from xdsl.ir import Operation

from xdsl_gpu_reduce.checking.blind_spots import in_code, unreached
from xdsl_gpu_reduce.checking.comparison import Comparison
from xdsl_gpu_reduce.checking.harness import Harness, Outcome, blames_arguments
from xdsl_gpu_reduce.checking.report import Finding, Verdict
from xdsl_gpu_reduce.simulator import Sizes, as_shape
from xdsl_gpu_reduce.simulator.machine.faults import Fault, Shape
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


class Sweep:
    def __init__(self, harness: Harness, blocks: Iterable[Sizes], grid: Sizes | None) -> None:
        self._harness = harness
        harness.grid = (*harness.shapes("grid", [grid]), harness.grid)[0]
        known = harness.shapes("block", blocks)
        self.blocks, self._guessed = known or _sample(harness.ops[0]), not known
        self._reached: set[Operation] = set()
        self._other_paths = False
        """Whether other arguments might take the source another way."""

    def run(self, advance: Callable[[], object]) -> dict[Shape, Finding]:
        try:
            self._harness.decode()
        except Fault as fault:
            return dict.fromkeys(self.blocks, Finding(Verdict.WRONG, (str(fault),)))
        self._other_paths = self._harness.maker.guesses_integers
        findings: dict[Shape, Finding] = {}
        for block in self.blocks:
            findings[block] = self._check(block)
            advance()
        return dict(self._qualified(findings))

    def _check(self, block: Shape) -> Finding:
        harness = self._harness
        harness.block = block
        # Until the tables grow large, sizes share the terms that they have in common.
        if max(harness.terms.size, harness.ordered_terms.size) > MAX_SIZE // 4:
            harness.terms, harness.ordered_terms = Terms(), Terms(keeps_order=True)
        findings: list[Finding] = []
        faulty: list[Outcome] = []
        for count in harness.maker.counts(harness.threads):
            first = harness.first_run(count)
            self._other_paths |= first.tracker.dependences > 0
            if first.fault:
                faulty.append(first)
                continue
            self._reached.update(reduction.op for reduction in first.tracker.reductions)
            findings.append(finding := Comparison(harness).decide(first))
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
        """The source is called wrong only if nothing that we made up can be to blame."""
        unfit = blames_arguments(run.fault)
        if not (unfit or self._guessed or self._other_paths):
            return Finding(Verdict.WRONG, ("the source itself is wrong:", str(run.fault)))
        reason = "the source faults on made-up arguments; set `args`, `blocks` and `grid`"
        # A block size that we guessed may be too large for the kernel's memrefs.
        return Finding(Verdict.UNDECIDED, (reason, str(run.fault)), idle=unfit and self._guessed)

    def _qualified(self, findings: dict[Shape, Finding]) -> Iterator[tuple[Shape, Finding]]:
        """Adds what no run has shown to each finding of `RIGHT`."""
        doubt = in_code(self._harness.source, self._harness.lowered)
        missed = unreached(self._harness.source, self._reached)
        if missed and self._other_paths:
            doubt = doubt or f"{missed}; other arguments might reach it"
        for block, finding in findings.items():
            if finding.verdict is Verdict.RIGHT and doubt:
                finding = Finding(Verdict.UNDECIDED, (doubt,))
            elif finding.verdict is Verdict.RIGHT and missed:
                finding = replace(finding, lines=(*finding.lines, missed))
            yield block, finding
