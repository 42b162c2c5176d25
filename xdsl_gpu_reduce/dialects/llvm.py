"""`llvm.mlir.poison`, which xDSL's `llvm` dialect lacks."""

from xdsl.ir import Attribute
from xdsl.irdl import irdl_op_definition, result_def

from xdsl_gpu_reduce.dialects.extension import dialect_of
from xdsl_gpu_reduce.dialects.syntax import PureOp


@irdl_op_definition
class PoisonOp(PureOp):
    name = "llvm.mlir.poison"

    result = result_def()

    assembly_format = "attr-dict `:` type($result)"

    def __init__(self, type: Attribute) -> None:
        super().__init__(result_types=[type])


DIALECT = dialect_of("llvm", globals())
