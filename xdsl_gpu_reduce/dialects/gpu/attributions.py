"""Workgroup and private buffers, which `gpu.func` and `gpu.launch` hold as block arguments."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from xdsl.dialects.builtin import I64, ArrayAttr, DictionaryAttr, IntegerAttr, MemRefType, i64
from xdsl.ir import Attribute, Block, BlockArgument, Operation
from xdsl.irdl import opt_attr_def, region_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.hints import isa

from xdsl_gpu_reduce.dialects.extension import Extension
from xdsl_gpu_reduce.dialects.gpu.attributes import AddressSpace, AddressSpaceAttr
from xdsl_gpu_reduce.dialects.syntax import print_parts

NO_ATTRIBUTES = DictionaryAttr({})


class Arguments(NamedTuple):
    """A parsed list of `%name : type {attributes}`."""

    values: Sequence[Parser.Argument] = ()
    attributes: ArrayAttr[DictionaryAttr] | None = None
    """None if no argument has any."""


def pack_attributes(each: Sequence[DictionaryAttr]) -> ArrayAttr[DictionaryAttr] | None:
    return ArrayAttr(each) if any(one.data for one in each) else None


def pad_attributes(packed: Iterable[DictionaryAttr] | None, count: int) -> list[DictionaryAttr]:
    return [*(packed or ()), *[NO_ATTRIBUTES] * count][:count]


def parse_arguments(parser: Parser) -> Arguments:
    attributes: list[DictionaryAttr] = []

    def parse_one() -> Parser.Argument:
        argument = parser.parse_argument()
        attributes.append(DictionaryAttr(parser.parse_optional_attr_dict()))
        argument.location = parser.parse_optional_location()
        return argument

    values = parser.parse_comma_separated_list(parser.Delimiter.PAREN, parse_one)
    return Arguments(values, pack_attributes(attributes))


def parse_attributions(parser: Parser) -> tuple[Arguments, Arguments]:
    """`workgroup(...)? private(...)?`"""
    workgroup, private = (
        parse_arguments(parser) if parser.parse_optional_keyword(keyword) else Arguments()
        for keyword in ("workgroup", "private")
    )
    return workgroup, private


class KernelOp(Extension):
    """An op whose body takes its own arguments, then workgroup buffers, then private ones."""

    body = region_def()
    workgroup_count = opt_attr_def(IntegerAttr[I64], attr_name="workgroup_attributions")

    @property
    def num_leading_arguments(self) -> int:
        """How many block arguments come before the attributions."""
        raise NotImplementedError

    @property
    def entry(self) -> Block:
        return self.body.blocks[0]

    @property
    def _first_private(self) -> int:
        count = self.workgroup_count
        return self.num_leading_arguments + (0 if count is None else count.value.data)

    @property
    def workgroup_attributions(self) -> tuple[BlockArgument, ...]:
        return self.entry.args[self.num_leading_arguments : self._first_private]

    @property
    def private_attributions(self) -> tuple[BlockArgument, ...]:
        return self.entry.args[self._first_private :]

    def add_workgroup_attribution(self, type: Attribute, align: int | None = None) -> BlockArgument:
        """Adds a buffer after the workgroup buffers that exist.

        `align` is in bytes. A `gpu.launch` has no place to state it in MLIR 22, and drops it.
        """
        buffer = self.entry.insert_arg(type, self._first_private)
        self._count_workgroup(buffer.index + 1 - self.num_leading_arguments)
        return buffer

    def _count_workgroup(self, count: int) -> None:
        self.attributes["workgroup_attributions"] = IntegerAttr(count, i64)

    @staticmethod
    def _has_attributions(op: Operation, num_leading_arguments: int) -> bool:
        """For `exceeds_stock`, so `op` may be of the stock class and need not verify."""
        entry = op.regions[0].first_block if op.regions else None
        extra = entry.arg_types[num_leading_arguments:] if entry else ()
        return any(isinstance(type, MemRefType) for type in extra)

    def _verify_attributions(self) -> None:
        if not self.body.blocks:
            raise VerifyException("expected body with at least one block")
        if not self.num_leading_arguments <= self._first_private <= len(self.entry.args):
            raise VerifyException(
                f"expected at least {self._first_private} arguments to body region"
            )
        for space, buffers in (
            (AddressSpace.WORKGROUP, self.workgroup_attributions),
            (AddressSpace.PRIVATE, self.private_attributions),
        ):
            for buffer in buffers:
                if not isa(buffer.type, MemRefType):
                    raise VerifyException("expected memref type in attribution")
                # A number is a target's address space, which MLIR does not check either.
                actual = buffer.type.memory_space
                if isinstance(actual, AddressSpaceAttr) and actual.data is not space:
                    raise VerifyException(f"expected memory space {space} in attribution")

    def _print_attributions(
        self,
        printer: Printer,
        workgroup: ArrayAttr[DictionaryAttr] | None = None,
        private: ArrayAttr[DictionaryAttr] | None = None,
    ) -> None:
        for keyword, buffers, attributes in (
            (" workgroup", self.workgroup_attributions, workgroup),
            (" private", self.private_attributions, private),
        ):
            if buffers:
                printer.print_string(keyword)
                print_arguments(printer, buffers, attributes, _print_attribution)


def print_arguments(
    printer: Printer,
    items: Sequence[Any],
    attributes: ArrayAttr[DictionaryAttr] | None,
    print_one: Callable[[Printer, Any, DictionaryAttr], None],
) -> None:
    """`(item {attributes}, ...)`"""
    pairs = zip(items, pad_attributes(attributes, len(items)), strict=True)
    with printer.in_parens():
        printer.print_list(pairs, lambda pair: print_one(printer, *pair))


def _print_attribution(printer: Printer, buffer: BlockArgument, attributes: DictionaryAttr) -> None:
    print_parts(printer, buffer, " : ", buffer.type)
    printer.print_op_attributes(attributes.data)
