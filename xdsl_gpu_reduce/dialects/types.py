"""The types that cross-lane ops take, with MLIR's messages for the others."""

from xdsl.dialects.builtin import AnyFloat, IntegerType, Signedness, VectorType
from xdsl.ir import Attribute
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.hints import isa


def is_signless_integer(type: Attribute) -> bool:
    return isa(type, IntegerType) and type.signedness.data is Signedness.SIGNLESS


def is_scalar(type: Attribute) -> bool:
    return is_signless_integer(type) or isinstance(type, AnyFloat)


def verify_scalar(type: Attribute) -> None:
    if not is_scalar(type):
        raise VerifyException(f"operand #0 must be Integer or Float, but got '{type}'")


def verify_scalar_or_vector(type: Attribute) -> None:
    is_row = isa(type, VectorType) and type.get_num_dims() == 1 and not type.get_num_scalable_dims()
    if not is_scalar(type.element_type if is_row and isa(type, VectorType) else type):
        raise VerifyException(
            "operand #0 must be Integer or Float or fixed-length vector of Integer or Float "
            f"values of ranks 1, but got '{type}'"
        )


def struct_of(*types: Attribute) -> Attribute:
    """`!llvm.struct<(...)>`. Few ops need xDSL's `llvm` dialect, which is slow to import."""
    from xdsl.dialects.llvm import LLVMStructType

    return LLVMStructType.from_type_list(types)
