"""Values as expressions of the inputs, in a normal form that forgets how a reduction was ordered.

Equal expressions get the same number. So two kernels whose outputs get the same numbers agree
on all inputs, up to the order of float sums and products. Packing into words and unpacking
cancel, and identities vanish, so that neither hides an equality.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from xdsl_gpu_reduce.errors import Refusal
from xdsl_gpu_reduce.simulator.values.arithmetic import Function, identity, rounds

Term = int
"""A positive term is an index into `Terms.nodes`. A negative one is the constant `~term`."""

ZERO: Term = ~0
MAX_SIZE = 4_000_000


class Input(NamedTuple):
    argument: int
    position: int
    """In the argument's memory, counted in scalars."""


class Undefined(NamedTuple):
    width: int


class Piece(NamedTuple):
    source: Term
    offset: int
    width: int


class Bits(NamedTuple):
    """Bit fields side by side, the lowest first."""

    pieces: tuple[Piece, ...]


class Fold(NamedTuple):
    """An associative and commutative function of its members, each with its count."""

    function: Function
    members: frozenset[tuple[Term, int]]


class Apply(NamedTuple):
    function: Function
    operands: tuple[Term, ...]


Node = Input | Undefined | Bits | Fold | Apply


class Terms:
    def __init__(self, keeps_order: bool = False) -> None:
        self._keeps_order = keeps_order
        """Float sums and products stay nested, so that equal terms mean equal bits."""
        self.nodes: list[Node] = [Undefined(0)]
        self.widths = [0]
        self.size = 0
        self._numbers: dict[Node, Term] = {}
        self._appliers: dict[Function, Callable[..., Term]] = {}

    def intern(self, node: Node, width: int) -> Term:
        term = self._numbers.setdefault(node, len(self.nodes))
        if term == len(self.nodes):
            self.nodes.append(node)
            self.widths.append(width)
            self.size += 4 + (len(node.members) // 4 if isinstance(node, Fold) else 0)
            if self.size > MAX_SIZE:
                raise Refusal("the kernel computes too many values to track; use smaller inputs")
        return term

    def node(self, term: Term) -> Node | None:
        return self.nodes[term] if term > 0 else None

    def children(self, term: Term) -> Sequence[Term]:
        match self.node(term):
            case Bits(pieces):
                return [piece.source for piece in pieces]
            case Fold(_, members):
                return [member for member, _ in members]
            case Apply(_, operands):
                return operands
            case _:
                return ()

    def below(self, roots: Iterable[Term]) -> list[Term]:
        """The roots and all they are made of, constants aside, operands before their users."""
        seen = {root for root in roots if root > 0}
        pending = list(seen)
        while pending:
            for child in self.children(pending.pop()):
                if child > 0 and child not in seen:
                    seen.add(child)
                    pending.append(child)
        return sorted(seen)

    def apply(self, function: Function, columns: Iterable[Iterable[Term]]) -> list[Term]:
        """Takes a column for each operand. A result is 0 if the inputs have no part in it."""
        if function not in self._appliers:

            def applier(*operands: Term) -> Term:
                return max(self._apply(function, operands), 0)

            self._appliers[function] = cache(applier)
        return list(map(self._appliers[function], *columns))

    def _apply(self, function: Function, operands: tuple[Term, ...]) -> Term:
        if max(operands) < 0 and not rounds(function):
            return ZERO
        if (pieces := self._as_pieces(function, operands)) is not None:
            return self.join(pieces)
        if function.name == "select" and (operands[0] < 0 or operands[1] == operands[2]):
            return operands[2 if operands[0] == ZERO else 1]
        neutral = identity(function.name, function.result)
        if neutral is not None and function.poison is None:
            return self._fold(function, operands, ~neutral)
        return self.intern(Apply(function, operands), function.result.width)

    def members(self, function: Function, term: Term) -> Iterable[tuple[Term, int]]:
        node = self.node(term)
        nests = self._keeps_order and rounds(function)
        if isinstance(node, Fold) and node.function is function and not nests:
            return node.members
        return ((term, 1),)

    def _fold(self, function: Function, operands: tuple[Term, ...], neutral: Term) -> Term:
        element, name = function.result, function.name
        counts = Counter(dict(self.members(function, operands[0])))
        for member, count in self.members(function, operands[1]):
            counts[member] += count
        if not rounds(function):
            constants = [~m for m in counts if m < 0 for _ in range(counts[m])]
            if len(constants) == 2:
                counts = Counter({m: count for m, count in counts.items() if m > 0})
                bits = np.array(constants, element.dtype)
                counts[~int(function.compute(bits[:1], bits[1:])[0])] = 1
            absorbing = {"andi": ZERO, "muli": ZERO, "ori": ~element.ones}.get(name)
            if absorbing in counts:
                return ZERO
        del counts[neutral]
        if name == "xori":
            counts = {member: 1 for member, count in counts.items() if count % 2}
        elif name not in ("addi", "muli", "addf", "mulf"):
            counts = dict.fromkeys(counts, 1)
        if len(counts) <= 1 and sum(counts.values()) <= 1:
            return next(iter(counts), neutral)
        return self.intern(Fold(function, frozenset(counts.items())), element.width)

    def _as_pieces(self, function: Function, operands: tuple[Term, ...]) -> list[Piece] | None:
        """The result as bit fields of the operands, if the op only moves bits."""
        a, b = operands[0], operands[-1]
        width = function.result.width
        match function.name:
            case "bitcast" | "trunci":
                return [Piece(a, 0, width)]
            case "extui":
                kept = function.operands[0].width
                return [Piece(a, 0, kept), Piece(ZERO, 0, width - kept)]
            case "shli" if -width <= b < 0:
                return [Piece(ZERO, 0, ~b), Piece(a, 0, width - ~b)]
            case "shrui" if -width <= b < 0:
                return [Piece(a, ~b, width - ~b), Piece(ZERO, 0, ~b)]
            case "andi" if min(a, b) < 0 and (mask := ~min(a, b)) & mask + 1 == 0:
                kept = mask.bit_length()
                return [Piece(max(a, b), 0, kept), Piece(ZERO, 0, width - kept)]
            case "ori" if all(t < 0 or isinstance(self.nodes[t], Bits) for t in operands):
                return self._interlock(a, b, width)
            case _:
                return None

    def _interlock(self, a: Term, b: Term, width: int) -> list[Piece] | None:
        """`a | b`, if at each bit one of them is known to be zero."""
        pieces: list[Piece] = []
        offset = 0
        while offset < width:
            step = min(next(self._split(Piece(t, offset, width - offset))).width for t in (a, b))
            x, y = (next(self._split(Piece(t, offset, step))) for t in (a, b))
            if ZERO not in (x.source, y.source):
                return None
            pieces.append(y if x.source == ZERO else x)
            offset += step
        return pieces

    def _split(self, piece: Piece) -> Iterator[Piece]:
        """The same bits, taken from terms that are not themselves `Bits`."""
        source, offset, width = piece
        if width == 0:
            return
        match self.node(source):
            case None:
                yield Piece(~(~source >> offset & (1 << width) - 1), 0, width)
            case Bits(pieces):
                for inner in pieces:
                    start, end = max(offset, 0), min(offset + width, inner.width)
                    if start < end:
                        yield from self._split(
                            Piece(inner.source, inner.offset + start, end - start)
                        )
                    offset -= inner.width
            case Apply(f, (a,)) if f.name == "extsi" and offset + width <= self.widths[a]:
                yield from self._split(Piece(a, offset, width))
            case _:
                yield piece

    def join(self, pieces: Iterable[Piece]) -> Term:
        joined: list[Piece] = []
        for piece in (part for whole in pieces for part in self._split(whole)):
            last = joined[-1] if joined else None
            if last and last.source < 0 and piece.source < 0:
                constant = ~last.source | ~piece.source << last.width
                joined[-1] = Piece(~constant, 0, last.width + piece.width)
            elif last and (last.source, last.offset + last.width) == piece[:2]:
                joined[-1] = last._replace(width=last.width + piece.width)
            else:
                joined.append(piece)
        source, _, width = joined[0]
        if len(joined) == 1 and (source < 0 or width == self.widths[source]):
            return source
        return self.intern(Bits(tuple(joined)), sum(piece.width for piece in joined))
