"""`check` calls no mutant of our lowering right that differs or faults, and no original wrong.

`MUTANTS=5000 pytest -s` runs more, and prints the figures.
"""

import os
import random
from collections import Counter

from support.mutants import MUTATIONS, subject

MUTANTS = int(os.environ.get("MUTANTS", "100"))
FIRST_SEED = int(os.environ.get("MUTANTS_SEED", "0"))


def test_no_broken_mutant_is_called_right():
    figures, failures, seed = Counter(), [], FIRST_SEED
    while figures.total() < MUTANTS:
        found, rng = subject(seed), random.Random(seed)
        if (verdict := found.verdict(found.lowered)) == "wrong":
            failures.append((seed, "our own lowering", verdict))
        for kind in [*MUTATIONS] * 4:
            if figures.total() == MUTANTS or not (mutant := found.mutant(rng, kind)):
                continue
            verdict = found.verdict(mutant)
            is_right = verdict in ("proved", "tested")
            is_broken = found.is_broken(mutant, runs=20 if is_right else 4)
            figures[kind, verdict, is_broken] += 1
            if is_right and is_broken:
                failures.append((seed, kind, verdict))
        seed += 1
    print(f"{seed - FIRST_SEED} kernels; mutation, verdict, whether runs show it broken:")
    print(*sorted(figures.items()), sep="\n")
    assert not failures
    caught = Counter(kind for kind, verdict, _ in figures.elements() if verdict == "wrong")
    assert caught.keys() == MUTATIONS.keys()
