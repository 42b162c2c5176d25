"""The parser that `reading` uses: a subclass of xDSL's that overrides private methods."""

import re
from collections.abc import Sequence

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, UnknownLoc
from xdsl.ir import AttributeInvT, Operation, Region, SSAValue, TypeAttribute
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.utils.exceptions import ParseError

from xdsl_gpu_reduce.ir.verification import cause
from xdsl_gpu_reduce.overlay.adoption import convert
from xdsl_gpu_reduce.overlay.locations import op_position, position
from xdsl_gpu_reduce.overlay.patching import require

require(Parser, "_get_op_by_name")

MAX_NESTING = 100
"""Regions inside regions. xDSL parses, verifies and prints by recursion."""

_MEMREF = re.compile(r"memref<[\w?, #.]*(?:<\w*>[\w?, #.]*)*>")


class Reader(Parser):
    """Stamps positions, limits nesting, and points its errors at their cause."""

    def __init__(self, ctx: Context, text: str, name: str) -> None:
        super().__init__(ctx, text, name)
        self._depth = 0
        self._op_start = 0
        self._early_uses: dict[str, UnresolvedOperand] = {}
        self._memrefs: dict[str, TypeAttribute | None] = {}

    def read_module(self) -> ModuleOp:
        if self.pos == len(self.lexer.input):
            self.raise_error("expected an op")
        try:
            module = self.parse_module()
        except ParseError as error:
            if error.msg.startswith("values used but not defined"):
                name = next(iter(self.forward_ssa_references))
                self.raise_error(f"%{name} is not defined", self._early_uses[name].span)
            raise
        except RecursionError:
            self.raise_error("this is nested too deeply")
        except Exception as error:  # xDSL's constructors raise every kind of exception.
            self.raise_error(cause(error), self._op_start)
        # The module and some terminators may be implied.
        for op in module.walk():
            if isinstance(op.location, UnknownLoc):
                op.location = parent.location if (parent := op.parent_op()) else position(self, 0)
        return module

    def parse_operation(self) -> Operation:
        outer_start = self._op_start
        self._op_start = start = self.pos
        op = super().parse_operation()
        op.location = op_position(self, start)
        convert(op)
        self._op_start = outer_start
        return op

    def parse_optional_region(
        self, arguments: Sequence[Parser.Argument] | None = None
    ) -> Region | None:
        if self._depth == MAX_NESTING:
            self.raise_error(f"regions are nested more than {MAX_NESTING} deep, which is our limit")
        self._depth += 1
        region = super().parse_optional_region(arguments)
        self._depth -= 1
        return region

    def parse_optional_type(self) -> TypeAttribute | None:
        """Every load and store spells its memref type out again, and those are slow to parse."""
        if (spelling := _MEMREF.match(self.lexer.input.content, self.pos)) is None:
            return super().parse_optional_type()
        if spelling[0] in self._memrefs:
            self._resume_from(spelling.end())
        else:
            self._memrefs[spelling[0]] = super().parse_optional_type()
        return self._memrefs[spelling[0]]

    def resolve_operand(
        self, operand: UnresolvedOperand, type: AttributeInvT
    ) -> SSAValue[AttributeInvT]:
        name = operand.operand_name
        if name not in self.ssa_values and name not in self.forward_ssa_references:
            self._early_uses[name] = operand
        return super().resolve_operand(operand, type)

    def _get_op_by_name(self, name: str) -> type[Operation]:
        try:
            return super()._get_op_by_name(name)
        except ParseError:
            self.raise_error(
                f"unknown op '{name}'", self.lexer.input.content.rfind(name, 0, self.pos)
            )
