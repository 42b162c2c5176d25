"""The ops that threads execute together: reductions, shuffles and the barrier.

None has an effect trait, although MLIR calls a shuffle pure: `cse`, `licm` and
`control-flow-hoist` would move it across control flow, and so change who takes part.
"""

from collections.abc import Callable, Sequence
from typing import Self

from xdsl.builder import ImplicitBuilder
from xdsl.dialects import gpu as stock
from xdsl.dialects.builtin import I32, IntegerAttr, UnitAttr, i1, i32
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.printer import Printer
from xdsl.traits import IsolatedFromAbove, IsTerminator
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.type import get_element_type_or_self

from xdsl_gpu_reduce.dialects.extension import Extension, adds_syntax, redefines
from xdsl_gpu_reduce.dialects.gpu.attributes import (
    AllReduceOpAttr,
    ReductionKind,
    ShuffleMode,
    ShuffleModeAttr,
)
from xdsl_gpu_reduce.dialects.gpu.reduction import ReduceOp
from xdsl_gpu_reduce.dialects.syntax import (
    Value,
    flag,
    parse_names,
    parse_tail,
    print_attr_dict,
    print_parts,
    print_tail,
    with_attr_dict,
)
from xdsl_gpu_reduce.dialects.types import verify_scalar, verify_scalar_or_vector

Body = Region | Callable[..., Value | Sequence[Value]]
"""A ready region, or a function that gets its arguments, creates ops and returns what it yields."""


def build_body(body: Body, types: Sequence[Attribute]) -> Region:
    """The region that combines the lower threads' values of `types` with the upper threads'."""
    if isinstance(body, Region):
        return body
    block = Block(arg_types=[*types, *types])
    with ImplicitBuilder(block):
        combined = body(*block.args)
        YieldOp([combined] if isinstance(combined, SSAValue | Operation) else combined)
    return Region(block)


class _OneValueOp(ReduceOp):
    """What `gpu.all_reduce` and `gpu.subgroup_reduce` share."""

    value = operand_def()
    result = result_def()
    op = opt_prop_def(AllReduceOpAttr | stock.AllReduceOpAttr)

    @property
    def kind(self) -> ReductionKind | None:
        return None if self.op is None else ReductionKind(self.op.data.value)

    def _verify_kind(self) -> None:
        if self.result.type != self.value.type:
            raise VerifyException("requires the same type for all operands and results")
        if self.kind and not self.kind.accepts(get_element_type_or_self(self.value.type)):
            raise VerifyException(
                f"`{self.kind}` reduction operation is not compatible with type '{self.value.type}'"
            )

    @staticmethod
    def _parse_head(parser: Parser) -> tuple[UnresolvedOperand, dict[str, Attribute]]:
        """`kind? %value uniform?`"""
        properties: dict[str, Attribute] = {}
        start = parser.pos
        if (word := parser.parse_optional_identifier()) is not None:
            if word not in tuple(ReductionKind):
                kinds = ", ".join(kind for kind in ReductionKind if kind not in ("min", "max"))
                parser.raise_error(f"invalid op kind '{word}'; use one of {kinds}", start)
            properties["op"] = AllReduceOpAttr(ReductionKind(word))
        value = parser.parse_unresolved_operand()
        if parser.parse_optional_keyword("uniform"):
            properties["uniform"] = UnitAttr()
        return value, properties

    @classmethod
    def _parse_tail(
        cls,
        parser: Parser,
        value: UnresolvedOperand,
        properties: dict[str, Attribute],
        regions: Sequence[Region] = (),
    ) -> Self:
        """`attr-dict : (type) -> type`"""
        attributes = parse_tail(parser)
        start = parser.pos
        signature = parser.parse_function_type()
        op = cls.create(
            operands=parser.resolve_operands([value], signature.inputs.data, start),
            result_types=signature.outputs.data,
            properties=properties,
            regions=regions,
        )
        return with_attr_dict(op, attributes)

    def _print_head(self, printer: Printer) -> None:
        kind = f" {self.kind} " if self.kind else " "
        print_parts(printer, kind, self.value, " uniform" if self.uniform else "")

    def _print_tail(self, printer: Printer, *printed: str) -> None:
        print_attr_dict(printer, self, ("op", "uniform", *printed))
        printer.print_string(" : ")
        printer.print_function_type(self.operand_types, self.result_types)


@redefines(stock.AllReduceOp)
class AllReduceOp(_OneValueOp, Extension):
    """Reduces a value over the block, by a kind or by a body of two arguments."""

    body = region_def()

    traits = traits_def(IsolatedFromAbove())

    def __init__(self, value: Value, combiner: ReductionKind | Body, uniform: bool = False) -> None:
        type = SSAValue.get(value).type
        is_kind = isinstance(combiner, str)
        super().__init__(
            operands=[value],
            result_types=[type],
            properties={
                "op": AllReduceOpAttr(ReductionKind(combiner)) if is_kind else None,
                "uniform": flag(uniform),
            },
            regions=[Region() if is_kind else build_body(combiner, [type])],
        )

    @property
    def is_workgroup(self) -> bool:
        return True

    @classmethod
    def exceeds_stock(cls, op: Operation) -> bool:
        return isinstance(op.properties.get("op"), AllReduceOpAttr)

    def verify_(self) -> None:
        type = self.value.type
        verify_scalar(type)
        self._verify_kind()
        entry = self.body.first_block
        if (entry is None) == (self.op is None):
            raise VerifyException("expected either an op attribute or a non-empty body")
        if entry is None:
            return
        if len(entry.args) != 2:
            raise VerifyException("expected two region arguments")
        if entry.arg_types != (type, type):
            raise VerifyException(f"incorrect region argument type; both must be '{type}'")
        ends = (block.last_op for block in self.body.blocks)
        yields = [end for end in ends if isinstance(end, stock.YieldOp)]
        if not yields:
            raise VerifyException("expected gpu.yield op in region")
        for end in yields:
            if len(end.operands) != 1:
                raise VerifyException("expected one gpu.yield operand")
            if end.operands[0].type != type:
                raise VerifyException(f"incorrect gpu.yield type; it must be '{type}'")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        value, properties = cls._parse_head(parser)
        return cls._parse_tail(parser, value, properties, [parser.parse_region()])

    def print(self, printer: Printer) -> None:
        self._print_head(printer)
        printer.print_string(" ")
        printer.print_region(self.body)
        self._print_tail(printer)


@redefines(stock.YieldOp)
class YieldOp(Extension):
    """Ends the body of a reduction or scan, which checks its operands."""

    values = var_operand_def()

    traits = traits_def(IsTerminator())

    assembly_format = "attr-dict ($values^ `:` type($values))?"

    def __init__(self, operands: Sequence[Value]) -> None:
        super().__init__(operands=[operands])


@irdl_op_definition
class SubgroupReduceOp(_OneValueOp):
    """Reduces a value over the subgroup, or over `size` of its lanes that lie `stride` apart."""

    name = "gpu.subgroup_reduce"

    cluster_size = opt_prop_def(IntegerAttr[I32])
    cluster_stride = prop_def(IntegerAttr[I32], default_value=IntegerAttr(1, i32))

    def __init__(
        self,
        value: Value,
        kind: ReductionKind,
        uniform: bool = False,
        size: int | None = None,
        stride: int = 1,
    ) -> None:
        super().__init__(
            operands=[value],
            result_types=[SSAValue.get(value).type],
            properties={
                "cluster_size": None if size is None else IntegerAttr(size, i32),
                "cluster_stride": IntegerAttr(stride, i32),
                "op": AllReduceOpAttr(ReductionKind(kind)),
                "uniform": flag(uniform),
            },
        )

    @property
    def is_workgroup(self) -> bool:
        return False

    def verify_(self) -> None:
        if self.op is None:
            raise VerifyException("requires attribute 'op', the reduction kind")
        verify_scalar_or_vector(self.value.type)
        self._verify_kind()
        self._verify_cluster()

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        value, properties = cls._parse_head(parser)
        return cls._parse_tail(parser, value, properties | cls._parse_cluster(parser))

    def print(self, printer: Printer) -> None:
        self._print_head(printer)
        self._print_cluster(printer)
        self._print_tail(printer, "cluster_size", "cluster_stride")


@irdl_op_definition
class ShuffleOp(IRDLOperation):
    """Each lane reads `value` from the lane that `mode` and `offset` select."""

    name = "gpu.shuffle"

    value = operand_def()
    offset = operand_def(i32)
    width = operand_def(i32)
    mode = prop_def(ShuffleModeAttr)
    result = result_def()
    valid = result_def(i1)

    def __init__(
        self,
        mode: ShuffleMode,
        value: Value,
        offset: Value,
        width: Value,
    ) -> None:
        super().__init__(
            operands=[value, offset, width],
            result_types=[SSAValue.get(value).type, i1],
            properties={"mode": ShuffleModeAttr(ShuffleMode(mode))},
        )

    def verify_(self) -> None:
        verify_scalar_or_vector(self.value.type)
        if self.result.type != self.value.type:
            raise VerifyException(
                "failed to verify that all of {value, shuffleResult} have same type"
            )

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        mode = parser.parse_str_enum(ShuffleMode)
        start, names = parser.pos, parse_names(parser, 3)
        attributes = parse_tail(parser)
        op = cls(mode, *parser.resolve_operands(names, [parser.parse_type(), i32, i32], start))
        return with_attr_dict(op, attributes)

    def print(self, printer: Printer) -> None:
        print_parts(printer, f" {self.mode.data} ", self.operands)
        print_tail(printer, self, self.value.type, "mode")


@adds_syntax
class BarrierOp(Extension, stock.BarrierOp):
    assembly_format = "attr-dict"
