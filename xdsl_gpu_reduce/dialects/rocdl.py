"""The cross-lane ops and the target attribute of MLIR's `rocdl` dialect."""

from typing import ClassVar

from xdsl.dialects.builtin import I32, BoolAttr, IntegerAttr, IntegerType, StringAttr, i1, i32
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import (
    AnyAttr,
    IRDLOperation,
    VarConstraint,
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
)
from xdsl.irdl.declarative_assembly_format import (
    CustomDirective,
    ParsingState,
    PrintingState,
    TypeDirective,
    irdl_custom_directive,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from xdsl_gpu_reduce.dialects.extension import dialect_of
from xdsl_gpu_reduce.dialects.syntax import Value
from xdsl_gpu_reduce.dialects.target import GpuTargetAttr, target_defaults
from xdsl_gpu_reduce.dialects.types import struct_of

_T = VarConstraint("T", AnyAttr())


@irdl_attr_definition(init=False)
class TargetAttr(GpuTargetAttr):
    name = "rocdl.target"

    DEFAULTS: ClassVar = target_defaults("amdgcn-amd-amdhsa", "gfx900", abi=StringAttr("600"))


@irdl_op_definition
class UpdateDPPOp(IRDLOperation):
    """`amdgpu.dpp` with the control as a number, which also reaches `row_share` and `row_xmask`."""

    name = "rocdl.update.dpp"

    old = operand_def(_T)
    src = operand_def(_T)
    dppCtrl = prop_def(IntegerAttr[I32])
    rowMask = prop_def(IntegerAttr[I32])
    bankMask = prop_def(IntegerAttr[I32])
    boundCtrl = prop_def(BoolAttr)
    result = result_def(_T)

    assembly_format = (
        "attr-dict $old `,` $src `with` $dppCtrl `,` $rowMask `,` $bankMask `,` $boundCtrl"
        "`:` type($src)"
    )

    def __init__(
        self,
        old: Value,
        src: Value,
        control: int,
        row_mask: int = 0xF,
        bank_mask: int = 0xF,
        bound_ctrl: bool = False,
    ) -> None:
        super().__init__(
            operands=[old, src],
            result_types=[SSAValue.get(src).type],
            properties={
                "bankMask": IntegerAttr(bank_mask, i32),
                "boundCtrl": BoolAttr.from_bool(bound_ctrl),
                "dppCtrl": IntegerAttr(control, i32),
                "rowMask": IntegerAttr(row_mask, i32),
            },
        )


class _PermlaneOp(IRDLOperation):
    fi = prop_def(BoolAttr)
    boundControl = prop_def(BoolAttr)

    def __init__(self, operands: list[Value], type: Attribute, fi: bool, bound_ctrl: bool) -> None:
        flags = {"boundControl": BoolAttr.from_bool(bound_ctrl), "fi": BoolAttr.from_bool(fi)}
        super().__init__(operands=operands, result_types=[type], properties=flags)


@irdl_op_definition
class PermlaneX16Op(_PermlaneOp):
    """Lane `k` of a row reads from the paired row the lane in nibble `k` of `high:low`."""

    name = "rocdl.permlanex16"

    SELECTOR: ClassVar = VarConstraint("SELECTOR", AnyAttr())

    old = operand_def(_T)
    src = operand_def(_T)
    low = operand_def(SELECTOR)
    high = operand_def(SELECTOR)
    result = result_def(_T)

    assembly_format = (
        "attr-dict $old `,` $src `,` $low `,` $high `,` $fi `,` $boundControl"
        "`:` type($src) `,` type($low)"
    )

    def __init__(
        self,
        old: Value,
        src: Value,
        low: Value,
        high: Value,
        fetch_inactive: bool = False,
        bound_ctrl: bool = False,
    ) -> None:
        super().__init__([old, src, low, high], SSAValue.get(src).type, fetch_inactive, bound_ctrl)


@irdl_custom_directive
class Pair(CustomDirective):
    """`!llvm.struct<(i32, i32)>`, which MLIR prints without its name."""

    type: TypeDirective

    def parse(self, parser: Parser, state: ParsingState) -> None:
        if (type := parser.parse_optional_type()) is None:
            with parser.in_angle_brackets():
                parens = parser.Delimiter.PAREN
                type = struct_of(*parser.parse_comma_separated_list(parens, parser.parse_type))
        self.type.set(state, [type])

    def print(self, printer: Printer, state: PrintingState, op: IRDLOperation) -> None:
        self.type.print(printer, state, op)


class PermlaneSwapOp(_PermlaneOp):
    """Swaps the odd rows (or upper half) of `old` with the even rows (or lower half) of `src`."""

    old = operand_def(i32)
    src = operand_def(i32)
    result = result_def()

    assembly_format = (
        "attr-dict $old `,` $src `,` $fi `,` $boundControl"
        "`:` ` ` `(` type($old) `,` type($src) `)` `->` custom<Pair>(type($result))"
    )
    custom_directives = (Pair,)

    def __init__(
        self, old: Value, src: Value, fetch_inactive: bool = False, bound_ctrl: bool = False
    ) -> None:
        super().__init__([old, src], struct_of(i32, i32), fetch_inactive, bound_ctrl)

    def verify_(self) -> None:
        if self.result.type != (pair := struct_of(i32, i32)):
            raise VerifyException(f"result must be '{pair}', but got '{self.result.type}'")


@irdl_op_definition
class Permlane16SwapOp(PermlaneSwapOp):
    name = "rocdl.permlane16.swap"


@irdl_op_definition
class Permlane32SwapOp(PermlaneSwapOp):
    name = "rocdl.permlane32.swap"


@irdl_op_definition
class ReadlaneOp(IRDLOperation):
    """Every lane reads `src` from `lane`, which must be the same in all of them."""

    name = "rocdl.readlane"

    src = operand_def(_T)
    lane = operand_def(i32)
    result = result_def(_T)

    assembly_format = "$src `,` $lane attr-dict `:` functional-type(operands, results)"

    def __init__(self, src: Value, lane: Value) -> None:
        super().__init__(operands=[src, lane], result_types=[SSAValue.get(src).type])


@irdl_op_definition
class ReadfirstlaneOp(IRDLOperation):
    """Every lane reads `src` from the lowest active lane."""

    name = "rocdl.readfirstlane"

    src = operand_def(_T)
    result = result_def(_T)

    assembly_format = "$src attr-dict `:` type($result)"

    def __init__(self, src: Value) -> None:
        super().__init__(operands=[src], result_types=[SSAValue.get(src).type])


@irdl_op_definition
class BallotOp(IRDLOperation):
    """One bit for each active lane whose `pred` holds."""

    name = "rocdl.ballot"

    pred = operand_def(i1)
    result = result_def(IntegerType)

    assembly_format = "$pred attr-dict `:` type($result)"

    def __init__(self, pred: Value, type: IntegerType) -> None:
        super().__init__(operands=[pred], result_types=[type])


class _WordOp(IRDLOperation):
    """From two 32-bit words to one."""

    result = result_def(i32)

    assembly_format = "operands attr-dict `:` functional-type(operands, results)"


@irdl_op_definition
class DsSwizzleOp(_WordOp):
    """`amdgpu.swizzle_bitmode` and its sister modes, with the pattern as a constant operand."""

    name = "rocdl.ds_swizzle"

    src = operand_def(i32)
    offset = operand_def(i32)

    def __init__(self, src: Value, offset: Value) -> None:
        super().__init__(operands=[src, offset], result_types=[i32])


@irdl_op_definition
class DsBpermuteOp(_WordOp):
    """Each lane reads `src` from lane `address / 4`."""

    name = "rocdl.ds_bpermute"

    address = operand_def(i32)
    src = operand_def(i32)

    def __init__(self, address: Value, src: Value) -> None:
        super().__init__(operands=[address, src], result_types=[i32])


class MbcntOp(_WordOp):
    """Adds to `base` the bits of `mask` that belong to lower lanes, in one half of 64."""

    mask = operand_def(i32)
    base = operand_def(i32)

    def __init__(self, mask: Value, base: Value) -> None:
        super().__init__(operands=[mask, base], result_types=[i32])


@irdl_op_definition
class MbcntLoOp(MbcntOp):
    name = "rocdl.mbcnt.lo"


@irdl_op_definition
class MbcntHiOp(MbcntOp):
    name = "rocdl.mbcnt.hi"


DIALECT = dialect_of("rocdl", globals())
