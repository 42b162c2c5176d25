"""Writes a module for `mlir-opt` to read: in generic form, with locations and no layout.

With xDSL's own printer, printing took as long as all of MLIR's and LLVM's work together.
"""

from collections.abc import Iterable, Mapping
from functools import cache

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue


def generic_form(root: Operation) -> str:
    numbers: dict[SSAValue | Block, int] = {}
    spellings: dict[int, str] = {}  # By identity, since 0.0 equals -0.0.

    def name(sigil: str, named: SSAValue | Block) -> str:
        return f"{sigil}{numbers.setdefault(named, len(numbers))}"

    def spell(attribute: Attribute) -> str:
        if id(attribute) not in spellings:
            spellings[id(attribute)] = str(attribute)
        return spellings[id(attribute)]

    def values(each: Iterable[SSAValue]) -> str:
        return ", ".join([name("%", value) for value in each])

    def types(each: Iterable[SSAValue]) -> str:
        return ", ".join([spell(value.type) for value in each])

    def entries(each: Mapping[str, Attribute]) -> str:
        return ", ".join([f"{_quoted(key)} = {spell(value)}" for key, value in each.items()])

    def region_text(region: Region) -> str:
        lines: list[str] = []
        for block in region.blocks:
            arguments = ", ".join(f"{name('%', arg)}: {spell(arg.type)}" for arg in block.args)
            lines += [f"{name('^bb', block)}({arguments}):", *map(op_text, block.ops)]
        return "\n".join(["{", *lines, "}"])

    def op_text(op: Operation) -> str:
        text = f"{values(op.results)} = " if op.results else ""
        text += f'"{op.name}"({values(op.operands)})'
        if op.successors:
            text += f" [{', '.join(name('^bb', block) for block in op.successors)}]"
        if op.properties:
            text += f" <{{{entries(op.properties)}}}>"
        if op.regions:
            text += f" ({', '.join(map(region_text, op.regions))})"
        if op.attributes:
            text += f" {{{entries(op.attributes)}}}"
        return f"{text} : ({types(op.operands)}) -> ({types(op.results)}) {spell(op.location)}"

    return op_text(root)


@cache
def _quoted(key: str) -> str:
    return str(StringAttr(key))
