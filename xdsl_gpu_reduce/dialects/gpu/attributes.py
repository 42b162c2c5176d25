"""The enumerations of the `gpu` dialect."""

from enum import auto
from typing import Any

from xdsl.dialects import gpu as stock
from xdsl.dialects.builtin import AnyFloat
from xdsl.dialects.utils import EnumAttribute
from xdsl.ir import Attribute, SpacedOpaqueSyntaxAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.utils.str_enum import StrEnum

from xdsl_gpu_reduce.dialects.syntax import BracketedEnum
from xdsl_gpu_reduce.dialects.types import is_signless_integer


class ReductionKind(StrEnum):
    ADD = auto()
    MUL = auto()
    MINUI = auto()
    MINSI = auto()
    MINNUMF = auto()
    MAXUI = auto()
    MAXSI = auto()
    MAXNUMF = auto()
    AND = auto()
    OR = auto()
    XOR = auto()
    MINIMUMF = auto()
    MAXIMUMF = auto()
    MIN = auto()
    """Stock xDSL's, as is `MAX`. They name no signedness or NaN rule, and MLIR has dropped them."""
    MAX = auto()

    def accepts(self, element_type: Attribute) -> bool:
        if self in (self.MINNUMF, self.MAXNUMF, self.MINIMUMF, self.MAXIMUMF):
            return isinstance(element_type, AnyFloat)
        takes_any = self in (self.ADD, self.MUL, self.MIN, self.MAX)
        return takes_any or is_signless_integer(element_type)


_STOCK_KINDS = {str(kind): kind for kind in stock.AllReduceOpEnum}


@irdl_attr_definition
class AllReduceOpAttr(EnumAttribute[ReductionKind], SpacedOpaqueSyntaxAttribute):
    """A reduction kind. For a kind that stock xDSL has, this makes the stock attribute."""

    name = "gpu.all_reduce_op"

    def __new__(cls, data: str = "") -> Any:
        if data in _STOCK_KINDS:
            return stock.AllReduceOpAttr(_STOCK_KINDS[data])
        return super().__new__(cls)

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> ReductionKind:
        start = parser.pos
        word = parser.parse_optional_identifier_or_str_literal()
        if word not in tuple(ReductionKind):
            # The first sentence is stock xDSL's message, which users' tests may match.
            *most, last = (f"`{kind}`" for kind in _STOCK_KINDS)
            others = ", ".join(f"`{kind}`" for kind in ReductionKind if kind not in _STOCK_KINDS)
            parser.raise_error(f"Expected {', '.join(most)}, or {last}. Or: {others}.", start)
        return ReductionKind(word)


class ShuffleMode(StrEnum):
    XOR = auto()
    UP = auto()
    DOWN = auto()
    IDX = auto()


@irdl_attr_definition
class ShuffleModeAttr(EnumAttribute[ShuffleMode], SpacedOpaqueSyntaxAttribute):
    name = "gpu.shuffle_mode"


class AddressSpace(StrEnum):
    GLOBAL = auto()
    WORKGROUP = auto()
    PRIVATE = auto()


@irdl_attr_definition
class AddressSpaceAttr(BracketedEnum, EnumAttribute[AddressSpace]):
    name = "gpu.address_space"
