"""What the loads and stores of `memref` and `vector` share."""

from typing import Any, ClassVar

from xdsl.dialects.builtin import I64, BoolAttr, IntegerAttr, i64
from xdsl.ir import Attribute
from xdsl.irdl import ParsePropInAttrDict, opt_prop_def
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.type import get_element_type_or_self, have_compatible_shape

from xdsl_gpu_reduce.dialects.extension import Extension


def aligned_to(alignment: int | None) -> dict[str, Attribute]:
    return {} if alignment is None else {"alignment": IntegerAttr(alignment, i64)}


def verify_alignment(alignment: IntegerAttr[I64] | None) -> None:
    if alignment is not None and ((n := alignment.value.data) < 1 or n.bit_count() != 1):
        raise VerifyException(f"alignment {n} is not a power of two")


class AccessOp(Extension):
    """A load or store that may state its `alignment` in bytes, which stock xDSL's cannot."""

    PREFERS_STOCK_PARSER: ClassVar[bool] = True

    nontemporal = opt_prop_def(BoolAttr, default_value=BoolAttr.from_bool(False))
    alignment = opt_prop_def(IntegerAttr[I64])

    irdl_options = (ParsePropInAttrDict(),)

    def verify_(self: Any) -> None:
        verify_alignment(self.alignment)
        rank = self.operands[-1 - len(self.indices)].type.get_num_dims()
        if rank != len(self.indices):
            raise VerifyException(f"requires {rank} indices")


def verify_copy(source: Attribute, destination: Attribute) -> None:
    if get_element_type_or_self(source) != get_element_type_or_self(destination):
        raise VerifyException("arguments have incompatible element type")
    if not have_compatible_shape(source, destination):
        raise VerifyException("arguments have incompatible shape")
