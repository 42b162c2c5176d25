"""Holds the rules on which part of the package may use which."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

PACKAGE = "xdsl_gpu_reduce"
ROOT = Path(__file__).parents[1] / PACKAGE
SOURCES = {
    path.relative_to(ROOT): ast.parse(path.read_text(encoding="utf-8"))
    for path in ROOT.rglob("*.py")
}


def part_of(path):
    return path.parts[0].removesuffix(".py")


def imports(tree):
    """Each imported name, in full, with the name that it is bound to. Lazy imports count."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((each.name, each.asname or each.name.split(".")[0]) for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "use absolute imports"
            for each in node.names:
                yield f"{node.module}.{each.name}", each.asname or each.name


USES = defaultdict(set)
for path, tree in SOURCES.items():
    for name, _ in imports(tree):
        top, *rest = name.split(".")
        USES[part_of(path)] |= {rest[0] if top == PACKAGE and rest else top} - {part_of(path)}


def reached_from(part):
    found, pending = set(), [part]
    while pending:
        new = USES.get(pending.pop(), set()) - found
        found |= new
        pending += new
    return found


def test_imports_point_one_way():
    order = list(TopologicalSorter(USES).static_order())
    assert order.index("dialects") < order.index("lowering") < order.index("passes")


@pytest.mark.parametrize("part", ["dialects"])
def test_the_bottom_layer_uses_no_other(part):
    assert not reached_from(part) & set(map(part_of, SOURCES))


def test_the_simulator_knows_nothing_of_the_lowering():
    assert "targets" in reached_from("simulator")
    assert not reached_from("simulator") & {"lowering", "analysis", "patterns", "passes"}


@pytest.mark.parametrize("part", ["universe", "passes"])
def test_what_xdsl_opt_loads_needs_no_numpy(part):
    assert not reached_from(part) & {"numpy", "ml_dtypes"}


def patches(tree):
    """The lines that change an op's class, or something that is imported from xDSL."""
    theirs = {bound for name, bound in imports(tree) if name.split(".")[0] == "xdsl"}
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(attr="__class__", ctx=ast.Store()):
                yield node.lineno
            case (
                ast.Attribute(value=target, ctx=ast.Store())
                | ast.Call(func=ast.Name("setattr" | "wrap"), args=[target, *_])
            ) if ast.unparse(target).split(".")[0] in theirs:
                yield node.lineno


def test_only_the_overlay_patches_xdsl():
    assert {part_of(path) for path, tree in SOURCES.items() if any(patches(tree))} == {"overlay"}
