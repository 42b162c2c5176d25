"""The cross-lane ops of MLIR's `amdgpu` dialect. Like `gpu.shuffle`, they have no effect traits."""

from collections.abc import Sequence
from enum import auto
from typing import ClassVar, Self

from xdsl.dialects.builtin import (
    I32,
    ArrayAttr,
    BoolAttr,
    FixedBitwidthType,
    IntegerAttr,
    UnitAttr,
    i32,
)
from xdsl.dialects.utils import EnumAttribute
from xdsl.ir import Attribute, SpacedOpaqueSyntaxAttribute, SSAValue
from xdsl.irdl import (
    AnyAttr,
    AnyOf,
    IRDLOperation,
    ParsePropInAttrDict,
    VarConstraint,
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.hints import isa
from xdsl.utils.str_enum import StrEnum

from xdsl_gpu_reduce.dialects.extension import dialect_of
from xdsl_gpu_reduce.dialects.syntax import (
    Value,
    parse_tail,
    print_parts,
    print_tail,
    with_attr_dict,
)
from xdsl_gpu_reduce.dialects.types import verify_scalar, verify_scalar_or_vector

_FALSE = BoolAttr.from_bool(False)
_ALL = IntegerAttr(0xF, i32)


class DPPPerm(StrEnum):
    QUAD_PERM = auto()
    ROW_SHL = auto()
    ROW_SHR = auto()
    ROW_ROR = auto()
    WAVE_SHL = auto()
    WAVE_SHR = auto()
    WAVE_ROR = auto()
    WAVE_ROL = auto()
    ROW_MIRROR = auto()
    ROW_HALF_MIRROR = auto()
    ROW_BCAST_15 = auto()
    ROW_BCAST_31 = auto()


@irdl_attr_definition
class DPPPermAttr(EnumAttribute[DPPPerm], SpacedOpaqueSyntaxAttribute):
    name = "amdgpu.dpp_perm"


@irdl_op_definition
class DPPOp(IRDLOperation):
    """Each lane reads `src` from the lane that `kind` selects; a masked lane keeps `old`."""

    name = "amdgpu.dpp"

    T: ClassVar = VarConstraint("T", AnyAttr())

    old = operand_def(T)
    src = operand_def(T)
    kind = prop_def(DPPPermAttr)
    permArgument = opt_prop_def(AnyOf.get(IntegerAttr[I32], ArrayAttr, UnitAttr))
    row_mask = prop_def(IntegerAttr[I32], default_value=_ALL)
    bank_mask = prop_def(IntegerAttr[I32], default_value=_ALL)
    bound_ctrl = prop_def(BoolAttr, default_value=_FALSE)
    result = result_def(T)

    def __init__(
        self,
        old: Value,
        src: Value,
        kind: DPPPerm,
        argument: int | Sequence[int] | None = None,
        row_mask: int = 0xF,
        bank_mask: int = 0xF,
        bound_ctrl: bool = False,
    ) -> None:
        perm: Attribute | None = None
        if isinstance(argument, int):
            perm = IntegerAttr(argument, i32)
        elif argument is not None:
            perm = ArrayAttr(IntegerAttr(lane, i32) for lane in argument)
        super().__init__(
            operands=[old, src],
            result_types=[SSAValue.get(src).type],
            properties={
                "bank_mask": IntegerAttr(bank_mask, i32),
                "bound_ctrl": BoolAttr.from_bool(bound_ctrl),
                "kind": DPPPermAttr(DPPPerm(kind)),
                "permArgument": perm,
                "row_mask": IntegerAttr(row_mask, i32),
            },
        )

    @property
    def argument(self) -> int | tuple[int, ...] | None:
        """The four lanes of `quad_perm`, or the distance of a row's shift or rotation."""
        perm = self.properties.get("permArgument")
        if isa(perm, ArrayAttr[IntegerAttr]):
            return tuple(lane.value.data for lane in perm)
        return perm.value.data if isa(perm, IntegerAttr) else None

    def verify_(self) -> None:
        verify_scalar(type := self.src.type)
        if isinstance(type, FixedBitwidthType) and type.bitwidth > 64:
            raise VerifyException(
                "integer and floating point types larger than 64 bits are not supported"
            )
        kind, argument = self.kind.data, self.argument
        if kind is DPPPerm.QUAD_PERM:
            if not isinstance(argument, tuple) or len(argument) != 4:
                raise VerifyException("quad_perm attribute must have exactly 4 elements")
            if not all(0 <= lane <= 3 for lane in argument):
                raise VerifyException("Each element of quad_perm must be in the range [0, 3]")
        elif kind in (DPPPerm.ROW_SHL, DPPPerm.ROW_SHR, DPPPerm.ROW_ROR):
            if not isinstance(argument, int):
                raise VerifyException(f"Attribute '{kind}' value not specified")
            if not 1 <= argument <= 15:
                raise VerifyException("Attribute value must be between 1 and 15")
        elif self.properties.get("permArgument") not in (None, UnitAttr()):
            raise VerifyException(f"Expected unit attribute or no argument for '{kind}'")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands = parser.parse_unresolved_operand(), parser.parse_unresolved_operand()
        kind = parser.parse_str_enum(DPPPerm)
        attributes: dict[str, Attribute] = {}
        if parser.parse_optional_punctuation("("):
            attributes["permArgument"] = parser.parse_attribute()
            parser.parse_punctuation(")")
        attributes |= parse_tail(parser)
        type = parser.parse_type()
        old, src = (parser.resolve_operand(operand, type) for operand in operands)
        return with_attr_dict(cls(old, src, kind), attributes)

    def print(self, printer: Printer) -> None:
        print_parts(printer, " ", self.old, " ", self.src, f" {self.kind.data}")
        if "permArgument" in self.properties:
            print_parts(printer, "(", self.properties["permArgument"], ")")
        print_tail(printer, self, self.result.type, "kind", "permArgument")


class _MoveOp(IRDLOperation):
    T: ClassVar = VarConstraint("T", AnyAttr())

    src = operand_def(T)
    result = result_def(T)

    def __init__(self, src: Value, **properties: Attribute) -> None:
        super().__init__(
            operands=[src], result_types=[SSAValue.get(src).type], properties=properties
        )

    def verify_(self) -> None:
        verify_scalar_or_vector(self.src.type)


@irdl_op_definition
class SwizzleBitModeOp(_MoveOp):
    """Lane `i` reads lane `((i & and_mask) | or_mask) ^ xor_mask` of its 32."""

    name = "amdgpu.swizzle_bitmode"

    and_mask = prop_def(IntegerAttr[I32])
    or_mask = prop_def(IntegerAttr[I32])
    xor_mask = prop_def(IntegerAttr[I32])

    assembly_format = "$src $and_mask $or_mask $xor_mask attr-dict `:` type($result)"

    def __init__(self, src: Value, and_mask: int, or_mask: int, xor_mask: int) -> None:
        super().__init__(
            src,
            and_mask=IntegerAttr(and_mask, i32),
            or_mask=IntegerAttr(or_mask, i32),
            xor_mask=IntegerAttr(xor_mask, i32),
        )


@irdl_op_definition
class PermlaneSwapOp(_MoveOp):
    """Lane `i` reads lane `i ^ row_length`."""

    name = "amdgpu.permlane_swap"

    row_length = prop_def(IntegerAttr[I32])
    fetch_inactive = prop_def(BoolAttr, default_value=_FALSE)
    bound_ctrl = prop_def(BoolAttr, default_value=_FALSE)

    irdl_options = (ParsePropInAttrDict(),)

    assembly_format = "$src $row_length attr-dict `:` type($result)"

    def __init__(
        self,
        src: Value,
        row_length: int,
        fetch_inactive: bool = False,
        bound_ctrl: bool = False,
    ) -> None:
        super().__init__(
            src,
            bound_ctrl=BoolAttr.from_bool(bound_ctrl),
            fetch_inactive=BoolAttr.from_bool(fetch_inactive),
            row_length=IntegerAttr(row_length, i32),
        )

    def verify_(self) -> None:
        super().verify_()
        if self.row_length.value.data not in (16, 32):
            raise VerifyException("row_length attribute must either be 16 or 32.")


@irdl_op_definition
class LDSBarrierOp(IRDLOperation):
    """A block's barrier that orders workgroup memory only."""

    name = "amdgpu.lds_barrier"

    assembly_format = "attr-dict"


DIALECT = dialect_of("amdgpu", globals())
