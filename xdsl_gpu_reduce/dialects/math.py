"""The `math` ops that classify a float."""

from xdsl.dialects.arith import FastMathFlagsAttr, floatingPointLike
from xdsl.dialects.builtin import i1
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, prop_def, result_def

from xdsl_gpu_reduce.dialects.arith import NO_FASTMATH, verify_mask, with_element_type
from xdsl_gpu_reduce.dialects.extension import dialect_of
from xdsl_gpu_reduce.dialects.syntax import UnaryOp, Value


class ClassifyOp(UnaryOp):
    operand = operand_def(floatingPointLike)
    fastmath = prop_def(FastMathFlagsAttr, default_value=NO_FASTMATH)
    result = result_def()

    def __init__(self, operand: Value) -> None:
        type = with_element_type(SSAValue.get(operand).type, i1)
        super().__init__(operands=[operand], result_types=[type])

    def verify_(self) -> None:
        verify_mask(self)


@irdl_op_definition
class IsNaNOp(ClassifyOp):
    name = "math.isnan"


@irdl_op_definition
class IsInfOp(ClassifyOp):
    name = "math.isinf"


@irdl_op_definition
class IsFiniteOp(ClassifyOp):
    name = "math.isfinite"


DIALECT = dialect_of("math", globals())
