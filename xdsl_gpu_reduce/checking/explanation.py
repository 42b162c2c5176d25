"""Says in terms of threads how a wrong value differs from the right one."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from xdsl_gpu_reduce.checking.arguments import Arguments
from xdsl_gpu_reduce.simulator.machine.faults import name_all
from xdsl_gpu_reduce.simulator.values.arithmetic import Function
from xdsl_gpu_reduce.simulator.values.elements import Array, Element
from xdsl_gpu_reduce.simulator.values.terms import Apply, Bits, Fold, Input, Term, Terms
from xdsl_gpu_reduce.simulator.values.tracking import Tracker


def show_scalars(bits: Array, element: Element) -> list[str]:
    """With enough digits to tell any two values apart."""
    numbers = bits if element.width == 1 else element.decode(bits)
    return [
        f"nan({pattern:#x})"
        if text == "nan" and pattern != element.nan
        else text.removesuffix(".0")
        for text, pattern in zip(map(str, numbers), bits.tolist(), strict=True)
    ]


class Explainer:
    def __init__(self, source: Tracker, lowered: Tracker) -> None:
        self._terms = source.terms
        self._readers = lowered.readers | source.readers
        self._owners = lowered.readers | source.contributors()

    def _inputs(self, term: Term) -> set[Term]:
        return {t for t in self._terms.below([term]) if t in self._readers}

    def lacks_inputs(self, right: Term, wrong: Term) -> bool:
        return not self._inputs(right) <= self._inputs(wrong)

    def innermost(self, right: Term, wrong: Term) -> tuple[Term, Term]:
        """Steps through what both do alike, down to where they first differ."""
        while _same_head(self._terms, right, wrong):
            children = zip(self._terms.children(right), self._terms.children(wrong), strict=True)
            right, wrong = next(pair for pair in children if pair[0] != pair[1])
        return right, wrong

    def explain(self, right: Term, wrong: Term, plural: bool) -> str | None:
        """As in `is missing the inputs of threads 4-19`. None if the same inputs reach both."""
        expected, found, names, function = self._members(right, wrong)
        s, be = ("", "are") if plural else ("s", "is")
        clauses: list[str] = []

        def threads(members: list[Term]) -> str:
            return name_all("thread", (names[member] for member in members))

        if missing := [m for m in expected if m > 0 and found[m] < expected[m]]:
            inputs = "inputs" if len(missing) > 1 else "input"
            clauses.append(f"{be} missing the {inputs} of {threads(missing)}")
        if foreign := [m for m in found if m > 0 and m not in expected]:
            clauses.append(f"wrongly include{s} {threads(foreign)}")
        repeated: dict[float, list[Term]] = {}
        for member, count in found.items():
            if member > 0 and count > expected[member] > 0:
                repeated.setdefault(count / expected[member], []).append(member)
        for times, members in sorted(repeated.items())[:3]:
            often = "twice" if times == 2 else f"{times:g} times"
            clauses.append(f"count{s} {threads(members)} {often}")
        constants = [~m for m in found if m < 0 and m not in expected]
        if function and constants and max(expected) > 0:
            bits = np.array(constants[:1], function.result.dtype)
            (constant,) = show_scalars(bits, function.result)
            clauses.append(f"take{s} in the constant {constant}, which is no identity")
        return " and ".join(clauses) or None

    def _members(
        self, right: Term, wrong: Term
    ) -> tuple[Counter[Term], Counter[Term], Mapping[Term, int], Function | None]:
        fold = next((n for t in (right, wrong) if isinstance(n := self._terms.node(t), Fold)), None)
        if fold:
            a, b = (Counter(dict(self._terms.members(fold.function, t))) for t in (right, wrong))
            if all(member < 0 or member in self._owners for member in a | b):
                return a, b, self._owners, fold.function
        return Counter(self._inputs(right)), Counter(self._inputs(wrong)), self._readers, None


def _same_head(terms: Terms, a: Term, b: Term) -> bool:
    match terms.node(a), terms.node(b):
        case Apply(f, _), Apply(g, _):
            return f is g and a != b
        case Bits(these), Bits(those):
            return [p[1:] for p in these] == [p[1:] for p in those] and a != b
        case _:
            return False


def describe_inputs(arguments: Arguments, tracker: Tracker) -> str:
    """The inputs that were read, as in `%in = 0 but %in[5] = 3`."""
    read: dict[int, list[int]] = {}
    for term in tracker.readers:
        node = tracker.terms.nodes[term]
        assert isinstance(node, Input)
        read.setdefault(node.argument, []).append(node.position)
    parts: list[str] = []
    for argument, positions in sorted(read.items()):
        memory, positions = arguments.memories[argument], sorted(positions)
        texts = show_scalars(memory.bits[positions], memory.layout.element)
        usual = Counter(texts).most_common(1)[0][0]
        odd = [(at, text) for at, text in zip(positions, texts, strict=True) if text != usual]
        if len(odd) > 8 or 2 * len(odd) >= len(texts):
            parts.append(f"{memory.name} = [{', '.join(texts[:4])}{', ...' * (len(texts) > 4)}]")
        else:
            exceptions = ", ".join(f"{memory.locate(at)} = {text}" for at, text in odd)
            parts.append(f"{memory.name} all {usual}" + f" but {exceptions}" * bool(odd))
    return " and ".join(parts) or "no inputs"
