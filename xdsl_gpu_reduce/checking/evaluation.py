"""Evaluates terms on many inputs at once, with float sums and products in one fixed order."""

from collections.abc import Iterable, Mapping
from functools import reduce

import numpy as np

from xdsl_gpu_reduce.simulator.values.arithmetic import Function, rounds
from xdsl_gpu_reduce.simulator.values.elements import Array, Element, integer
from xdsl_gpu_reduce.simulator.values.terms import Apply, Bits, Fold, Input, Term, Terms

Pairs = Mapping[tuple[Term, Term], Element]


class Evaluator:
    """Finds the inputs on which the two terms of a pair differ."""

    def __init__(self, terms: Terms, pairs: Pairs) -> None:
        self._terms, self._pairs = terms, pairs
        left, right = (set(terms.below(pair[side] for pair in pairs)) for side in (0, 1))
        self._shared, self.order = left & right, sorted(left | right)
        self.cost = sum(1 + len(terms.children(term)) for term in self.order)
        self._values: dict[Term, Array] = {}
        self._rounded: dict[Term, Array] = {}

    def differences(
        self, leaves: Mapping[Term, Array], count: int
    ) -> dict[tuple[Term, Term], tuple[Array, Array]]:
        """For each pair: in which trials it differs, and in which that may be a free choice."""
        self._values, self._rounded = dict(leaves), {}
        with np.errstate(all="ignore"):
            for term in self.order:
                self._evaluate(term, count)
        never = np.zeros(count, np.bool_)
        return {
            pair: (
                ~element.same(*(self._value(term, element) for term in pair)) | never,
                self._rounded.get(pair[0], never) | self._rounded.get(pair[1], never),
            )
            for pair, element in self._pairs.items()
        }

    def _value(self, term: Term, element: Element) -> Array:
        return np.array([~term], element.dtype) if term < 0 else self._values[term]

    def _evaluate(self, term: Term, count: int) -> None:
        node, result = self._terms.nodes[term], integer(self._terms.widths[term])
        rounded = [self._rounded[c] for c in self._terms.children(term) if c in self._rounded]
        match node:
            case Input():
                return
            case Apply(function, operands):
                value = function.compute(*map(self._value, operands, function.operands))
            case Bits(pieces):
                value, shift = np.zeros(1, result.dtype), 0
                for source, offset, width in pieces:
                    field = integer(width).wrap(self._value(source, integer(width)) >> offset)
                    value, shift = value | result.wrap(field) << shift, shift + width
            case Fold(function, members) if rounds(function):
                rows = self._stack((self._value(m, result) for m, _ in members), count)
                counts = np.array([[min(n, 1 << 1000)] for _, n in members], np.float64)
                value, exact = _rounding_fold(function, function.result.doubles(rows), counts)
                rounded.append(~exact)
            case Fold(function, members):
                parts = (_repeat(function, self._value(m, result), n) for m, n in members)
                value = _exact_fold(function, rows := self._stack(parts, count))
                if function.name in ("minnumf", "maxnumf"):  # Of 0 and -0, `arith` allows either.
                    is_zero = value & result.sign - 1 == 0
                    rounded.append(is_zero & (rows == value ^ result.sign).any(axis=0))
            case _:  # Undefined: anything but a value that looks deliberate.
                value = result.wrap(np.arange(count) * 0x9E3779B97F4A7C1 + 0x5A5A5A5B)
        self._values[term] = value
        if rounded and term not in self._shared:
            self._rounded[term] = reduce(np.logical_or, rounded)

    @staticmethod
    def _stack(rows: Iterable[Array], count: int) -> Array:
        return np.stack([row if len(row) == count else row.repeat(count) for row in rows])


def _repeat(function: Function, bits: Array, count: int) -> Array:
    result = bits
    for digit in bin(count)[3:]:
        result = function.compute(result, result)
        result = function.compute(result, bits) if digit == "1" else result
    return result


def _exact_fold(function: Function, rows: Array) -> Array:
    while (half := len(rows) // 2) > 0:
        rest = rows[2 * half :]
        rows = np.concatenate((function.compute(rows[:half], rows[half : 2 * half]), rest))
    return rows[0]


def _in_one_order(doubles: Array) -> Array:
    """Sorts the bits: NumPy's vectorised sort of floats may turn a 0.0 into a -0.0."""
    return np.sort(doubles.view(np.int64), axis=0).view(np.float64)


def _rounding_fold(function: Function, x: Array, counts: Array) -> tuple[Array, Array]:
    """The sum or product down each column, and whether every order would give just that."""
    element, adds = function.result, function.name == "addf"
    finite = np.where(np.isfinite(x), abs(x), 0)
    if adds:
        total = _in_one_order(x * counts).sum(axis=0, initial=-0.0)
        bound = (finite * counts).sum(axis=0)
        steps = finite / np.exp2(np.frexp(bound)[1] - element.precision)
        whole = ((steps == np.floor(steps)) & ((steps >= 1) | (finite == 0))).all(axis=0)
        exact = whole & (element.round(bound) < element.infinity)
        significant = x != 0
    else:
        total = _in_one_order(x**counts).prod(axis=0)
        significant = abs(x) != 1
        exact = ~(significant & (finite != 0)).any(axis=0)
    few = (significant * counts).sum(axis=0) <= 2
    return element.round(total), exact | few | np.isnan(x).any(axis=0)
