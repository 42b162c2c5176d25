"""The `vector` ops that take vectors apart and together, aligned loads and stores, and `print`."""

from collections.abc import Sequence
from enum import auto
from math import prod
from typing import Any, ClassVar, Self

from xdsl.dialects import vector as stock
from xdsl.dialects.builtin import (
    I64,
    ArrayAttr,
    IndexType,
    IntegerAttr,
    MemRefType,
    StringAttr,
    VectorType,
    i64,
)
from xdsl.dialects.utils import EnumAttribute
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import (
    AnyAttr,
    VarConstraint,
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import MemoryWriteEffect
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.hints import isa
from xdsl.utils.str_enum import StrEnum
from xdsl.utils.type import get_element_type_or_self

from xdsl_gpu_reduce.dialects.access import AccessOp, aligned_to
from xdsl_gpu_reduce.dialects.extension import Extension, dialect_of, redefines
from xdsl_gpu_reduce.dialects.syntax import (
    BracketedEnum,
    ConversionOp,
    PureOp,
    UnaryOp,
    Value,
    parse_names,
    parse_tail,
    print_parts,
    with_attr_dict,
)

_Numbers = ArrayAttr[IntegerAttr[I64]]
_ELEMENT = VarConstraint("ELEMENT", AnyAttr())
_VECTOR = VectorType.constr(_ELEMENT)


def _type_of(vector: Value) -> VectorType:
    return SSAValue.get(vector, type=VectorType).type


class _VectorAccessOp(AccessOp):
    @classmethod
    def exceeds_stock(cls, op: Operation) -> bool:
        holds_vectors = any(isa(type, MemRefType[VectorType]) for type in op.operand_types)
        return holds_vectors or super().exceeds_stock(op)

    def verify_(self: Any) -> None:
        super().verify_()
        buffer, vector = self.base.type, (self.results or self.operands)[0].type
        if get_element_type_or_self(buffer) not in (vector, get_element_type_or_self(vector)):
            raise VerifyException("base and vector element types should match")


@redefines(stock.LoadOp)
class LoadOp(_VectorAccessOp):
    base = operand_def(MemRefType)
    indices = var_operand_def(IndexType)
    result = result_def(VectorType)

    assembly_format = stock.LoadOp.assembly_format

    def __init__(
        self, base: Value, indices: Sequence[Value], type: Attribute, alignment: int | None = None
    ) -> None:
        super().__init__(
            operands=[base, indices], result_types=[type], properties=aligned_to(alignment)
        )


@redefines(stock.StoreOp)
class StoreOp(_VectorAccessOp):
    vector = operand_def(VectorType)
    base = operand_def(MemRefType)
    indices = var_operand_def(IndexType)

    assembly_format = stock.StoreOp.assembly_format

    def __init__(
        self, vector: Value, base: Value, indices: Sequence[Value], alignment: int | None = None
    ) -> None:
        super().__init__(operands=[vector, base, indices], properties=aligned_to(alignment))


def _verify_elements(vector: VectorType, types: Sequence[Attribute]) -> None:
    if len(types) != prod(vector.get_shape()) or set(types) != {vector.element_type}:
        raise VerifyException(
            f"expected one '{vector.element_type}' for each element of '{vector}'"
        )


@irdl_op_definition
class FromElementsOp(PureOp):
    name = "vector.from_elements"

    elements = var_operand_def(_ELEMENT)
    result = result_def(_VECTOR)

    assembly_format = "$elements attr-dict `:` type($result)"

    def __init__(self, elements: Sequence[Value], type: Attribute | None = None) -> None:
        type = type or VectorType(SSAValue.get(elements[0]).type, [len(elements)])
        super().__init__(operands=[elements], result_types=[type])

    def verify_(self) -> None:
        _verify_elements(self.result.type, self.operand_types)


@irdl_op_definition
class ToElementsOp(UnaryOp):
    name = "vector.to_elements"

    source = operand_def(VectorType)
    elements = var_result_def()

    def __init__(self, source: Value) -> None:
        type = _type_of(source)
        types = [type.element_type] * type.element_count()
        super().__init__(operands=[source], result_types=[types])

    def verify_(self) -> None:
        _verify_elements(_type_of(self.source), self.result_types)


@irdl_op_definition
class ShapeCastOp(ConversionOp):
    name = "vector.shape_cast"

    source = operand_def(_VECTOR)
    result = result_def(_VECTOR)

    def verify_(self) -> None:
        if prod(_type_of(self.source).get_shape()) != prod(self.result.type.get_shape()):
            raise VerifyException("has different number of elements at source and result")


@irdl_op_definition
class TypeCastOp(ConversionOp):
    """Moves dimensions between a memref's shape and its vector elements."""

    name = "vector.type_cast"

    source = operand_def(MemRefType)
    result = result_def(MemRefType)

    def verify_(self) -> None:
        if _flattened(self.source.type) != _flattened(self.result.type):
            raise VerifyException(
                "expects the same scalar type, memory space and concatenated shape on both sides"
            )


def _flattened(memref: Attribute) -> tuple[object, ...]:
    assert isa(memref, MemRefType)
    element, shape = memref.element_type, memref.get_shape()
    if isa(element, VectorType):
        element, shape = element.element_type, shape + element.get_shape()
    return element, shape, memref.memory_space


def _numbers(values: Sequence[int]) -> _Numbers:
    return ArrayAttr(IntegerAttr(value, i64) for value in values)


def _values(numbers: _Numbers) -> tuple[int, ...]:
    return tuple(number.value.data for number in numbers)


class _SliceOp(PureOp):
    """`operands {offsets = [..], ...} : type PREPOSITION type`"""

    PREPOSITION: ClassVar[str]

    offsets = prop_def(_Numbers)
    strides = prop_def(_Numbers)
    result = result_def(_VECTOR)

    def _verify_bounds(self, shape: Sequence[int], whole: Sequence[int]) -> None:
        if any(stride != 1 for stride in _values(self.strides)):
            raise VerifyException("expected strides to be 1")
        for offset, size, bound in zip(_values(self.offsets), shape, whole, strict=False):
            if offset < 0 or size < 1 or offset + size > bound:
                raise VerifyException(f"{size} elements at offset {offset} do not fit in {bound}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        start, operands = parser.pos, parse_names(parser)
        attributes = parse_tail(parser)
        first = parser.parse_type()
        parser.parse_keyword(cls.PREPOSITION)
        result = parser.parse_type()
        types = [first, result][: len(cls.get_irdl_definition().operands)]
        values = parser.resolve_operands(operands, types, start)
        return with_attr_dict(cls.create(operands=values, result_types=[result]), attributes)

    def print(self, printer: Printer) -> None:
        # xDSL would print each number with its type: `[0 : i64]`.
        def print_entry(name: str) -> None:
            printer.print_identifier_or_string_literal(name)
            value = entries[name]
            if name in self.properties and isa(value, _Numbers):
                printer.print_string(f" = {list(_values(value))}")
            else:
                print_parts(printer, " = ", value)

        entries = self.properties | self.attributes
        print_parts(printer, " ", self.operands, " ")
        with printer.in_braces():
            printer.print_list(sorted(entries), print_entry)
        print_parts(
            printer, " : ", self.operands[0].type, f" {self.PREPOSITION} ", self.result.type
        )


@irdl_op_definition
class ExtractStridedSliceOp(_SliceOp):
    name = "vector.extract_strided_slice"

    PREPOSITION: ClassVar[str] = "to"

    source = operand_def(_VECTOR)
    sizes = prop_def(_Numbers)

    def __init__(self, source: Value, offsets: Sequence[int], sizes: Sequence[int]) -> None:
        whole = _type_of(source)
        shape = (*sizes, *whole.get_shape()[len(sizes) :])
        super().__init__(
            operands=[source],
            result_types=[VectorType(whole.element_type, shape)],
            properties={
                "offsets": _numbers(offsets),
                "sizes": _numbers(sizes),
                "strides": _numbers([1] * len(sizes)),
            },
        )

    def verify_(self) -> None:
        sizes, whole = _values(self.sizes), _type_of(self.source).get_shape()
        if not len(self.offsets) == len(sizes) == len(self.strides) <= len(whole):
            raise VerifyException("expected offsets, sizes and strides of one length, within rank")
        self._verify_bounds(sizes, whole)
        if self.result.type.get_shape() != (shape := (*sizes, *whole[len(sizes) :])):
            raise VerifyException(f"expected a result of shape {list(shape)}")


@irdl_op_definition
class InsertStridedSliceOp(_SliceOp):
    name = "vector.insert_strided_slice"

    PREPOSITION: ClassVar[str] = "into"

    source = operand_def(_VECTOR)
    dest = operand_def(_VECTOR)

    def __init__(self, source: Value, dest: Value, offsets: Sequence[int]) -> None:
        super().__init__(
            operands=[source, dest],
            result_types=[_type_of(dest)],
            properties={
                "offsets": _numbers(offsets),
                "strides": _numbers([1] * _type_of(source).get_num_dims()),
            },
        )

    def verify_(self) -> None:
        shape, whole = _type_of(self.source).get_shape(), self.result.type.get_shape()
        if self.dest.type != self.result.type:
            raise VerifyException("expected the destination and the result to have one type")
        if not len(self.strides) == len(shape) <= len(whole) == len(self.offsets):
            raise VerifyException(
                "expected a stride for each source dimension and an offset for each of the result"
            )
        self._verify_bounds((1,) * (len(whole) - len(shape)) + shape, whole)


class Punctuation(StrEnum):
    NO_PUNCTUATION = auto()
    NEWLINE = auto()
    COMMA = auto()
    OPEN = auto()
    CLOSE = auto()


@irdl_attr_definition
class PunctuationAttr(BracketedEnum, EnumAttribute[Punctuation]):
    name = "vector.punctuation"


@redefines(stock.PrintOp)
class PrintOp(Extension):
    """Prints a value or a string, and then the punctuation."""

    source = opt_operand_def()
    punctuation = opt_prop_def(PunctuationAttr, default_value=PunctuationAttr(Punctuation.NEWLINE))
    stringLiteral = opt_prop_def(StringAttr)

    traits = traits_def(MemoryWriteEffect())

    assembly_format = (
        "($source^ `:` type($source))? (`str` $stringLiteral^)? (`punctuation` $punctuation^)?"
        "attr-dict"
    )

    def __init__(self, source: Value | str) -> None:
        if isinstance(source, str):
            super().__init__(operands=[None], properties={"stringLiteral": StringAttr(source)})
        else:
            super().__init__(operands=[source])


DIALECT = dialect_of("vector", globals())
