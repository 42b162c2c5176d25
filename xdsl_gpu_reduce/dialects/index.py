"""MLIR's `index` dialect."""

from enum import auto

from xdsl.dialects.builtin import BoolAttr, IndexType, IntegerAttr, IntegerType, i1
from xdsl.dialects.utils import EnumAttribute
from xdsl.ir import SpacedOpaqueSyntaxAttribute
from xdsl.irdl import (
    IRDLOperation,
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.traits import NoMemoryEffect
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.str_enum import StrEnum

from xdsl_gpu_reduce.dialects.extension import dialect_of
from xdsl_gpu_reduce.dialects.syntax import ConversionOp, PureOp, Value


class BinaryOp(IRDLOperation):
    lhs = operand_def(IndexType())
    rhs = operand_def(IndexType())
    result = result_def(IndexType())

    # Not `Pure`, which would let a division move above the test that guards it.
    traits = traits_def(NoMemoryEffect())

    assembly_format = "$lhs `,` $rhs attr-dict"

    def __init__(self, lhs: Value, rhs: Value) -> None:
        super().__init__(operands=[lhs, rhs], result_types=[IndexType()])


BINARY_OPS: dict[str, type[BinaryOp]] = {
    name: irdl_op_definition(
        type(f"{name.title()}Op", (BinaryOp,), {"name": f"index.{name}", "__module__": __name__})
    )
    for name in (
        *("add", "sub", "mul", "divs", "divu", "ceildivs", "ceildivu", "floordivs", "rems", "remu"),
        *("maxs", "maxu", "mins", "minu", "shl", "shrs", "shru", "and", "or", "xor"),
    )
}


class CastOp(ConversionOp):
    input = operand_def(IntegerType | IndexType)
    result = result_def(IntegerType | IndexType)

    def verify_(self) -> None:
        if (self.input.type == IndexType()) == (self.result.type == IndexType()):
            raise VerifyException("expected a cast between index and an integer type")


@irdl_op_definition
class CastSOp(CastOp):
    name = "index.casts"


@irdl_op_definition
class CastUOp(CastOp):
    name = "index.castu"


class Predicate(StrEnum):
    EQ = auto()
    NE = auto()
    SLT = auto()
    SLE = auto()
    SGT = auto()
    SGE = auto()
    ULT = auto()
    ULE = auto()
    UGT = auto()
    UGE = auto()


@irdl_attr_definition
class PredicateAttr(EnumAttribute[Predicate], SpacedOpaqueSyntaxAttribute):
    name = "index.cmp_predicate"


@irdl_op_definition
class CmpOp(PureOp):
    name = "index.cmp"

    lhs = operand_def(IndexType())
    rhs = operand_def(IndexType())
    pred = prop_def(PredicateAttr)
    result = result_def(i1)

    assembly_format = "$pred `(` $lhs `,` $rhs `)` attr-dict"

    def __init__(self, predicate: Predicate, lhs: Value, rhs: Value) -> None:
        super().__init__(
            operands=[lhs, rhs],
            result_types=[i1],
            properties={"pred": PredicateAttr(Predicate(predicate))},
        )


@irdl_op_definition
class ConstantOp(PureOp):
    name = "index.constant"

    value = prop_def(IntegerAttr[IndexType])
    result = result_def(IndexType())

    assembly_format = "attr-dict $value"

    def __init__(self, value: int) -> None:
        attribute = IntegerAttr(value, IndexType())
        super().__init__(result_types=[IndexType()], properties={"value": attribute})


@irdl_op_definition
class BoolConstantOp(PureOp):
    name = "index.bool.constant"

    value = prop_def(BoolAttr)
    result = result_def(i1)

    assembly_format = "attr-dict $value"

    def __init__(self, value: bool) -> None:
        super().__init__(result_types=[i1], properties={"value": BoolAttr.from_bool(value)})


@irdl_op_definition
class SizeOfOp(PureOp):
    name = "index.sizeof"

    result = result_def(IndexType())

    assembly_format = "attr-dict"

    def __init__(self) -> None:
        super().__init__(result_types=[IndexType()])


DIALECT = dialect_of("index", globals() | BINARY_OPS)
