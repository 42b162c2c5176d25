"""Follows the inputs through a run: gives each element of each value its term."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar

import numpy as np
from xdsl.ir import Block, Operation

from xdsl_gpu_reduce.simulator.values.arithmetic import Function, rounds
from xdsl_gpu_reduce.simulator.values.elements import Array, Element
from xdsl_gpu_reduce.simulator.values.terms import Fold, Piece, Term, Terms, Undefined
from xdsl_gpu_reduce.simulator.values.value import Value, masked

_T = TypeVar("_T")


@dataclass(frozen=True)
class Reduction:
    """One execution of an unlowered reduction."""

    op: Operation
    operand: Value
    result: Value
    group: Array
    """The same number for the threads of a block that reduce together; -1 for those absent."""


@dataclass
class Tracker:
    terms: Terms
    first_dependence: Operation | None = None
    """An op at which data chose a path, an address or a lane: the terms hold for this run only."""
    dependences: int = 0
    """How often an input decided one, outside the bodies of unlowered reductions."""
    reductions: list[Reduction] = field(default_factory=list[Reduction])
    readers: dict[Term, int] = field(default_factory=dict[Term, int])
    """The thread that first loaded each input."""
    must_agree: dict[tuple[Term, Term], Element] = field(
        default_factory=dict[tuple[Term, Term], Element]
    )
    """Terms that threads stored to one place in no set order, whose bits happened to be equal."""
    contended: dict[tuple[Operation, Operation], bool] = field(
        default_factory=dict[tuple[Operation, Operation], bool]
    )
    """Atomic ops that met at an address in no set order, and whether in workgroup memory."""

    def defined(self, owner: Operation | Block, values: dict[int, Any]) -> None:
        """Called once an op has its results or a block its arguments. May replace `values`."""

    def contributors(self) -> dict[Term, int]:
        """The thread that each input, and each value that enters a reduction, comes from."""
        found = dict(self.readers)
        for reduction in reversed(self.reductions):
            if (terms := reduction.operand.terms) is None:
                continue
            terms = np.where(reduction.group >= 0, terms, 0)
            for term, thread in zip(
                terms[terms > 0].tolist(), terms.nonzero()[1].tolist(), strict=True
            ):
                node = self.terms.node(term)
                # A thread's own running sum dissolves into the reduction's.
                parts = self.terms.children(term) if isinstance(node, Fold) else ()
                found.update({part: thread for part in parts if part > 0 and part not in found})
                if np.count_nonzero(terms == term) == 1 or term not in found:
                    found[term] = thread
        return found

    def undefined(self, width: int) -> Term:
        return self.terms.intern(Undefined(width), width)

    def apply(self, function: Function, operands: Sequence[Value], active: Array) -> Array | None:
        if all(operand.terms is None for operand in operands) and not rounds(function):
            return None
        shapes = (part.shape for v in operands for part in (v.bits, v.terms) if part is not None)
        where = np.broadcast_to(active, np.broadcast_shapes(active.shape, *shapes))
        chosen = [
            Value(v.bits, terms=v.terms).rearranged(lambda array: masked(array, where))
            for v in operands
        ]
        # Neighbouring threads often hold the same, so each run of them is worked out once.
        starts = np.zeros(len(chosen[0].bits), np.bool_)
        starts[0] = True
        for part in (part for v in chosen for part in (v.bits, v.terms) if part is not None):
            starts[1:] |= part[1:] != part[:-1]
        results = self.terms.apply(function, [terms_at(v, starts) for v in chosen])
        terms = np.zeros(where.shape, np.int64)
        terms[where] = np.array(results)[starts.cumsum() - 1]
        return terms

    def regroup(self, value: Value, source: Element, result: Element) -> Array | None:
        """The terms of a bitcast between elements of different widths."""
        if value.terms is None:
            return None
        shape = np.broadcast_shapes(value.bits.shape, value.terms.shape)
        terms = terms_at(value, np.ones(shape, np.bool_))

        def split(row: tuple[Term, ...]) -> list[Term]:
            whole = self.terms.join(Piece(term, 0, source.width) for term in row)
            starts = range(0, len(row) * source.width, result.width)
            return [max(self.terms.join([Piece(whole, at, result.width)]), 0) for at in starts]

        return np.array(by_rows(split, terms, shape[2])).reshape(*shape[:2], -1)

    def expect_agreement(self, places: Array, terms: list[Term], element: Element) -> None:
        firsts: dict[int, Term] = {}
        for place, term in zip(places.ravel().tolist(), terms, strict=True):
            if (first := firsts.setdefault(place, term)) != term:
                self.must_agree[first, term] = element


def terms_at(value: Value, where: Array) -> list[Term]:
    """The terms of the chosen elements, with constants spelled out."""
    if value.terms is None:
        return [~bits for bits in masked(value.bits, where).tolist()]
    terms = masked(value.terms, where)
    if terms.all():
        return terms.tolist()
    constants = terms_at(Value(value.bits), where)
    return [term or constant for term, constant in zip(terms.tolist(), constants, strict=True)]


def by_rows(compute: Callable[[tuple[int, ...]], _T], items: Iterable[int], n: int) -> list[_T]:
    return list(map(cache(compute), zip(*[iter(items)] * n, strict=True)))
