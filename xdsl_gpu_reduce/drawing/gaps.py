"""Finds the results that miss inputs. A partial value that nothing uses is harmless."""

from collections import defaultdict
from dataclasses import dataclass

from xdsl_gpu_reduce.bits import bits_of, log2
from xdsl_gpu_reduce.checking.harness import Outcome
from xdsl_gpu_reduce.checking.outputs import outputs_of
from xdsl_gpu_reduce.drawing.marks import MarkTracker
from xdsl_gpu_reduce.simulator.machine.faults import name_all
from xdsl_gpu_reduce.simulator.values.terms import Term


@dataclass(frozen=True)
class Gap:
    """What the `writers` store, or pass to a later reduction, lacks the `missing` threads."""

    writers: list[int]
    missing: list[int]

    def __str__(self) -> str:
        writers, missing = (name_all("thread", each) for each in (self.writers, self.missing))
        return f"the results of {writers} miss the inputs of {missing}"


def find_gaps(source: Outcome, lowered: Outcome) -> list[Gap]:
    if source.fault or lowered.fault:
        return []
    terms, readers = source.tracker.terms, lowered.tracker.readers | source.tracker.readers
    # Where data chose a path, a right result may lack the inputs that only steered it.
    branched = source.tracker.first_dependence or lowered.tracker.first_dependence
    results = [
        (output.thread, *output.terms)
        for output in outputs_of(source, lowered)
        if output.thread >= 0 and not (branched and output.same_bits)
    ]
    if not branched:  # A mark hides what a value was made from, so that is compared here.
        assert isinstance(source.tracker, MarkTracker) and isinstance(lowered.tracker, MarkTracker)
        right, got = source.tracker.replaced, lowered.tracker.replaced
        results += ((readers[mark], right[mark], got[mark]) for mark in right.keys() & got.keys())
    results = [(thread, wanted, found) for thread, wanted, found in results if wanted != found]
    inputs: defaultdict[Term, int] = defaultdict(int)
    """For each term, a bit for each input in it."""
    owners: list[int] = []
    for term in terms.below(term for _, *pair in results for term in pair):
        for child in terms.children(term):
            inputs[term] |= inputs[child]
        if term in readers:
            inputs[term] |= 1 << len(owners)
            owners.append(readers[term])
    lost: defaultdict[int, int] = defaultdict(int)
    for thread, wanted, found in results:
        lost[thread] |= inputs[wanted] & ~inputs[found]
    gaps: defaultdict[frozenset[int], list[int]] = defaultdict(list)
    for thread, bits in sorted(lost.items()):
        gaps[frozenset(owners[log2(bit)] for bit in bits_of(bits))].append(thread)
    return [Gap(writers, sorted(missing)) for missing, writers in gaps.items() if missing]
