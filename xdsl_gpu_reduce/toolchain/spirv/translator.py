"""Translates one kernel, op by op. Calls are inlined, and vectors are lists of scalars."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

from xdsl.dialects.builtin import MemRefType
from xdsl.ir import Attribute, Block, Operation, SSAValue

from xdsl_gpu_reduce.errors import Refusal
from xdsl_gpu_reduce.ir.types import is_vector, length
from xdsl_gpu_reduce.toolchain.spirv.assembler import Assembler, Id, Untranslatable, Variable
from xdsl_gpu_reduce.toolchain.spirv.memory import View, Words
from xdsl_gpu_reduce.toolchain.spirv.scalars import scalar_of

Translated = Any
"""A `list[Id]` for a scalar or a vector, and a `View` for a memref."""
Rule = Callable[..., Sequence[Translated] | None]
"""From the translator, the op and its translated operands to its results."""

_MOST_OPS = 500_000
_RULES: dict[str, Rule] = {}


def translates(dialect: str, names: str = "*") -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update({f"{dialect}.{name}": rule for name in names.split()})
        return rule

    return register


@dataclass(frozen=True)
class Kept:
    """A value in variables, for uses that its definition does not dominate."""

    variables: Sequence[Variable]
    view: View | None = None

    def get(self) -> Translated:
        ids = [variable.get() for variable in self.variables]
        return self.view.with_numbers(ids) if self.view else ids

    def set(self, value: Translated) -> None:
        ids: Sequence[Id] = value.numbers if self.view else value
        for variable, each in zip(self.variables, ids, strict=True):
            variable.set(each)


class Translator:
    def __init__(self, asm: Assembler, block: Sequence[int]) -> None:
        self.asm, self.block_shape = asm, block
        self.values: dict[SSAValue, Translated] = {}
        self.globals: dict[Operation, View] = {}
        self.callees: list[Operation] = []
        """Those that are being inlined."""
        self.workgroup_bytes = 0
        self.has_barrier = False
        self._ops = 0

    def get(self, values: Sequence[SSAValue]) -> list[Translated]:
        found = (self.values[value] for value in values)
        return [each.get() if isinstance(each, Kept) else each for each in found]

    def run(self, block: Block, arguments: Sequence[Translated] = ()) -> list[Translated]:
        """Translates all but the terminator, and gives that op's operands."""
        self.values.update(zip(block.args, arguments, strict=True))
        *ops, terminator = block.ops
        for op in ops:
            rule = _RULES.get(op.name) or _RULES.get(op.name.partition(".")[0] + ".*")
            self._ops += 1
            try:
                if rule is None:
                    raise Untranslatable("is not supported for SPIR-V")
                if self._ops > _MOST_OPS:
                    raise Untranslatable(f"takes the kernel past {_MOST_OPS:,} ops, calls inlined")
                for result in op.results:
                    _check(result.type)
                results = rule(self, op, *self.get(op.operands))
            except Untranslatable as error:
                raise Refusal(str(error), op) from None
            self.values.update(zip(op.results, results or (), strict=True))
        return self.get(terminator.operands)

    def slots(self, values: Sequence[SSAValue]) -> list[Kept]:
        """Variables for the results of a region, or the arguments of a block."""
        if any(isinstance(value.type, MemRefType) for value in values):
            raise Untranslatable("chooses between memrefs, and Vulkan has no such pointers")
        types = [[scalar_of(value.type).type] * length(value.type) for value in values]
        return [Kept([*map(self.asm.variable, each)]) for each in types]

    def keep(self, value: SSAValue) -> None:
        (found,) = self.get([value])
        view = found if isinstance(found, View) else None
        ids: Sequence[Id] = view.numbers if view else cast(list[Id], found)
        self.values[value] = kept = Kept([self.asm.variable(each.type) for each in ids], view)
        kept.set(found)

    def allocate(self, type: MemRefType, storage: str, size: int, initial: bytes = b"") -> View:
        """`size` is that of one item."""
        if not type.has_static_shape() or type.layout.name != "none":
            raise Untranslatable(f"declares {type}; SPIR-V needs a static shape and no layout")
        size *= math.prod(type.get_shape())
        self.workgroup_bytes += size * (storage == "Workgroup")
        words = Words.sized(self.asm, storage, size, initial)
        return View.dense(words, type.element_type, [*map(self.asm.constant, type.get_shape())])


def assign(slots: Sequence[Kept], values: Sequence[Translated]) -> None:
    for slot, value in zip(slots, values, strict=True):
        slot.set(value)


def read(slots: Sequence[Kept]) -> list[Translated]:
    return [slot.get() for slot in slots]


def _check(type: Attribute) -> None:
    if is_vector(type) and (len(type.shape) > 1 or type.get_num_scalable_dims()):
        raise Untranslatable(f"has the type {type}; SPIR-V takes fixed vectors of one dimension")
