"""Whose inputs each value holds."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from xdsl_gpu_reduce.simulator.values.terms import Fold, Input, Term
from xdsl_gpu_reduce.simulator.values.tracking import Tracker


@dataclass(frozen=True)
class Share:
    threads: int = 0
    """A bit for each thread."""
    repeats: bool = False
    """Some input is counted more than once, in a sum or product."""
    starts_anew: bool = False
    """A finished result has met a thread's own value, as in `x - max`."""
    origins: frozenset[int] = frozenset()
    """The marks or arguments that it comes from, which tell one reduction from another."""


class Coverage:
    def __init__(self, source: Tracker, lowered: Tracker) -> None:
        self._terms = source.terms
        self._owners = lowered.readers | source.contributors()
        self._origins = [frozenset[int]()]
        for term, node in enumerate(self._terms.nodes[1:], 1):
            own = frozenset([node.argument] if isinstance(node, Input) else [])
            self._origins.append(own.union(*map(self._origins_of, self._terms.children(term))))
        self._results: defaultdict[int, set[int]] = defaultdict(set)
        """For each set of threads that reduce together, the origins of what they reduce."""
        for reduction in source.reductions:
            group, terms = reduction.group[0, :, 0], reduction.operand.terms
            operands: list[Term] = [] if terms is None else np.unique(terms).tolist()
            for number in np.unique(group[group >= 0]).tolist():
                threads = sum(1 << t for t in np.flatnonzero(group == number).tolist())
                self._results[threads].update(*map(self._origins_of, operands))
        self._shares = self._compute()
        if not self._results:  # No reduction says what is wanted, so take the most that is had.
            most = max(share.threads.bit_count() for share in self._shares)
            for share in self._shares:
                if share.threads.bit_count() == most > 1:
                    self._results[share.threads].update(share.origins)
            self._shares = self._compute()

    def _origins_of(self, term: Term) -> frozenset[int]:
        return self._origins[max(term, 0)]

    def of(self, term: Term) -> Share:
        return self._shares[max(term, 0)]

    def is_full(self, share: Share) -> bool:
        return not (share.repeats or share.origins.isdisjoint(self._results.get(share.threads, ())))

    def _compute(self) -> list[Share]:
        self._shares = shares = [Share()]
        for term, node in enumerate(self._terms.nodes[1:], 1):
            parts = [self.of(child) for child in self._terms.children(term)]
            own = [part for part in parts if part.threads.bit_count() == 1]
            anew = bool(own) and any(self.is_full(p) and p not in own for p in parts)
            if term in self._owners:
                anew |= isinstance(node, Input)
                shares.append(Share(1 << self._owners[term], False, anew, self._origins[term]))
                continue
            threads = 0
            for part in own if anew else parts:
                threads |= part.threads
            repeats = any(part.repeats for part in parts) or (
                isinstance(node, Fold) and any(n > 1 and m in self._owners for m, n in node.members)
            )
            shares.append(Share(threads, repeats and not anew, anew, self._origins[term]))
        return shares
