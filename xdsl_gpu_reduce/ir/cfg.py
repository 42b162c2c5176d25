"""Dominators and post-dominators of a region's blocks.

The algorithm is that of Cooper, Harvey and Kennedy, "A Simple, Fast Dominance Algorithm".
"""

from collections.abc import Callable, Iterable, Sequence

from xdsl.ir import Block, Region

_Node = Block | None
"""None is the virtual block before the entry, or after every exit."""


def successors(block: Block) -> Sequence[Block]:
    return block.last_op.successors if block.last_op else ()


def dominators(region: Region) -> dict[Block, Block | None]:
    """The immediate dominator of each reachable block, in reverse post-order."""
    return _immediate(lambda block: successors(block) if block else [region.blocks[0]])


def post_dominators(region: Region) -> dict[Block, Block | None]:
    """The immediate post-dominator of each block from which an exit can be reached."""
    exits = [block for block in region.blocks if not successors(block)]
    return _immediate(lambda block: block.predecessors() if block else exits)


def reachable(start: Block, avoiding: Block | None = None) -> set[Block]:
    """The blocks that can run after `start` and before `avoiding` does."""
    found: set[Block] = set()
    pending = [start]
    while pending:
        for block in successors(pending.pop()):
            if block is not avoiding and block not in found:
                found.add(block)
                pending.append(block)
    return found


def _immediate(following: Callable[[_Node], Iterable[Block]]) -> dict[Block, Block | None]:
    preceding: dict[_Node, list[_Node]] = {}
    rank: dict[_Node, int] = {}
    stack: list[tuple[_Node, Iterable[Block]]] = [(None, iter(following(None)))]
    while stack:
        node, rest = stack[-1]
        for block in rest:
            preceding.setdefault(block, []).append(node)
            if len(preceding[block]) == 1:
                stack.append((block, iter(following(block))))
                break
        else:
            rank[node] = len(rank)
            stack.pop()

    parent: dict[Block, Block | None] = {}

    def common(a: _Node, b: _Node) -> _Node:
        while a is not None and b is not None and a is not b:
            a, b = (parent[a], b) if rank[a] < rank[b] else (a, parent[b])
        return a if a is b else None

    changed = True
    while changed:
        changed = False
        for block in filter(None, reversed(rank)):
            found, *others = (p for p in preceding[block] if p is None or p in parent)
            for other in others:
                found = common(found, other)
            changed |= block not in parent or parent[block] is not found
            parent[block] = found
    return parent
