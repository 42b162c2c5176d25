"""`gpu.module` and `gpu.func`."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from xdsl.dialects import gpu as stock
from xdsl.dialects.builtin import (
    I32,
    ArrayAttr,
    DenseArrayBase,
    DictionaryAttr,
    FunctionType,
    IntegerAttr,
    StringAttr,
    SymbolNameConstraint,
    SymbolRefAttr,
    UnitAttr,
    i32,
    i64,
)
from xdsl.dialects.utils import print_func_argument, print_func_output
from xdsl.ir import Attribute, Block, BlockArgument, Operation, Region
from xdsl.irdl import attr_def, opt_attr_def, opt_prop_def, prop_def, region_def, traits_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import HasParent, IsolatedFromAbove, NoTerminator, SymbolOpInterface, SymbolTable
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.hints import isa

from xdsl_gpu_reduce.dialects.extension import Extension, adds_syntax, redefines
from xdsl_gpu_reduce.dialects.gpu.attributions import (
    NO_ATTRIBUTES,
    KernelOp,
    pack_attributes,
    pad_attributes,
    parse_arguments,
    parse_attributions,
    print_arguments,
)
from xdsl_gpu_reduce.dialects.syntax import flag, print_attr_dict, print_parts, with_attr_dict


@redefines(stock.ModuleOp)
class ModuleOp(Extension):
    """Device code, with the chips that it is meant for."""

    sym_name = prop_def(SymbolNameConstraint())
    targets = opt_prop_def(ArrayAttr)
    offloadingHandler = opt_prop_def()
    body = region_def("single_block")

    traits = traits_def(IsolatedFromAbove(), NoTerminator(), SymbolOpInterface(), SymbolTable())

    def __init__(
        self,
        name: str | StringAttr,
        body: Region | Sequence[Operation],
        targets: Sequence[Attribute] = (),
    ) -> None:
        super().__init__(
            properties={
                "sym_name": StringAttr(name) if isinstance(name, str) else name,
                "targets": ArrayAttr(targets) if targets else None,
            },
            regions=[body if isinstance(body, Region) else Region(Block(body))],
        )

    def respell(self) -> None:
        super().respell()
        # The stock constructor asks for a reference where the op needs a string.
        if isinstance(name := self.properties.get("sym_name"), SymbolRefAttr):
            self.properties["sym_name"] = name.root_reference

    def verify_(self) -> None:
        if self.targets is not None and not self.targets.data:
            raise VerifyException("attribute 'targets' must have at least 1 element")
        if self.body.block.args:
            raise VerifyException("region should have no arguments")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        properties: dict[str, Attribute] = {"sym_name": parser.parse_symbol_name()}
        if parser.parse_optional_punctuation("<"):
            properties["offloadingHandler"] = parser.parse_attribute()
            parser.parse_punctuation(">")
        square = parser.Delimiter.SQUARE
        targets = parser.parse_optional_comma_separated_list(square, parser.parse_attribute)
        if targets is not None:
            properties["targets"] = ArrayAttr(targets)
        attributes = parser.parse_optional_attr_dict_with_keyword() or NO_ATTRIBUTES
        op = cls.create(properties=properties, regions=[parser.parse_region(())])
        return with_attr_dict(op, dict(attributes.data))

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_symbol_name(self.sym_name)
        if self.offloadingHandler is not None:
            print_parts(printer, " <", self.offloadingHandler, ">")
        if self.targets is not None:
            print_parts(printer, " ", self.targets)
        print_attr_dict(printer, self, ("sym_name", "offloadingHandler", "targets"), keyword=True)
        printer.print_string(" ")
        printer.print_region(self.body, print_empty_block=False)


class Dim3(NamedTuple):
    x: int
    y: int
    z: int

    def get_values(self) -> tuple[int, int, int]:
        """For code written against stock xDSL, where a known size is a dense array."""
        return self


def _dense(size: Sequence[int] | None) -> DenseArrayBase | None:
    return None if size is None else DenseArrayBase.from_list(i32, size)


_KNOWN_SIZES = ("known_block_size", "known_grid_size", "known_cluster_size")


@redefines(stock.FuncOp)
class FuncOp(KernelOp):
    """A kernel, or a function that kernels call."""

    sym_name = attr_def(SymbolNameConstraint())
    kernel = opt_attr_def(UnitAttr, attr_name="gpu.kernel")
    function_type = prop_def(FunctionType)
    arg_attrs = opt_prop_def(ArrayAttr[DictionaryAttr])
    res_attrs = opt_prop_def(ArrayAttr[DictionaryAttr])
    workgroup_attrib_attrs = opt_prop_def(ArrayAttr[DictionaryAttr])
    private_attrib_attrs = opt_prop_def(ArrayAttr[DictionaryAttr])
    block_size_attr = opt_prop_def(DenseArrayBase.constr(i32), prop_name="known_block_size")
    grid_size_attr = opt_prop_def(DenseArrayBase.constr(i32), prop_name="known_grid_size")
    cluster_size_attr = opt_prop_def(DenseArrayBase.constr(i32), prop_name="known_cluster_size")

    traits = traits_def(IsolatedFromAbove(), HasParent(stock.ModuleOp), SymbolOpInterface())

    def __init__(
        self,
        name: str,
        function_type: FunctionType | tuple[Sequence[Attribute], Sequence[Attribute]],
        region: Region | None = None,
        kernel: bool = False,
        known_block_size: Sequence[int] | None = None,
        known_grid_size: Sequence[int] | None = None,
    ) -> None:
        if not isinstance(function_type, FunctionType):
            function_type = FunctionType.from_lists(*function_type)
        super().__init__(
            properties={
                "function_type": function_type,
                "known_block_size": _dense(known_block_size),
                "known_grid_size": _dense(known_grid_size),
            },
            attributes={"gpu.kernel": flag(kernel), "sym_name": StringAttr(name)},
            regions=[Region(Block(arg_types=function_type.inputs)) if region is None else region],
        )

    @property
    def is_kernel(self) -> bool:
        return self.kernel is not None

    @property
    def known_block_size(self) -> Dim3 | None:
        return self._known("known_block_size")

    @property
    def known_grid_size(self) -> Dim3 | None:
        return self._known("known_grid_size")

    def _known(self, name: str) -> Dim3 | None:
        size = self.properties.get(name, self.attributes.get(f"gpu.{name}"))
        return Dim3(*size.get_values()) if isa(size, DenseArrayBase[I32]) else None

    @property
    def num_leading_arguments(self) -> int:
        return len(self.function_type.inputs)

    @property
    def arguments(self) -> tuple[BlockArgument, ...]:
        """The block arguments that a caller supplies."""
        return self.entry.args[: self.num_leading_arguments]

    def add_workgroup_attribution(self, type: Attribute, align: int | None = None) -> BlockArgument:
        earlier = pad_attributes(self.workgroup_attrib_attrs, len(self.workgroup_attributions))
        own = DictionaryAttr({} if align is None else {"llvm.align": IntegerAttr(align, i64)})
        if packed := pack_attributes([*earlier, own]):
            self.properties["workgroup_attrib_attrs"] = packed
        return super().add_workgroup_attribution(type)

    @classmethod
    def exceeds_stock(cls, op: Operation) -> bool:
        type = op.properties.get("function_type")
        return super().exceeds_stock(op) or (
            isinstance(type, FunctionType) and cls._has_attributions(op, len(type.inputs))
        )

    def respell(self) -> None:
        # mlir-opt drops a `kernel` property without a word.
        if self.properties.pop("kernel", None) is not None:
            self.attributes["gpu.kernel"] = UnitAttr()
        super().respell()

    def verify_(self) -> None:
        self._verify_attributions()
        for number, (argument, type) in enumerate(
            zip(self.arguments, self.function_type.inputs, strict=True)
        ):
            if argument.type != type:
                raise VerifyException(
                    f"expected body region argument #{number} to be of type '{type}', "
                    f"got '{argument.type}'"
                )
        outputs = self.function_type.outputs.data
        if self.is_kernel and outputs:
            raise VerifyException("expected void return type for kernel function")
        for name in _KNOWN_SIZES:
            if isa(size := self.properties.get(name), DenseArrayBase) and len(size) != 3:
                raise VerifyException(f"attribute '{name}' must have 3 elements")
        for block in self.body.blocks:
            end = block.last_op
            if isinstance(end, stock.ReturnOp) and tuple(end.operand_types) != outputs:
                expected = ", ".join(map(str, outputs))
                raise VerifyException(f"expected each gpu.return to return ({expected})")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        def parse_result() -> tuple[Attribute, DictionaryAttr]:
            return parser.parse_type(), DictionaryAttr(parser.parse_optional_attr_dict())

        name = parser.parse_symbol_name()
        inputs = parse_arguments(parser)
        results: list[tuple[Attribute, DictionaryAttr]] = []
        if parser.parse_optional_punctuation("->"):
            parens = parser.Delimiter.PAREN
            listed = parser.parse_optional_comma_separated_list(parens, parse_result)
            results = [(parser.parse_type(), NO_ATTRIBUTES)] if listed is None else listed
        workgroup, private = parse_attributions(parser)
        kernel = parser.parse_optional_keyword("kernel")
        attributes = parser.parse_optional_attr_dict_with_keyword() or NO_ATTRIBUTES
        op = cls.build(
            properties={
                "function_type": FunctionType.from_lists(
                    [value.type for value in inputs.values], [type for type, _ in results]
                ),
                "arg_attrs": inputs.attributes,
                "res_attrs": pack_attributes([each for _, each in results]),
                "workgroup_attrib_attrs": workgroup.attributes,
                "private_attrib_attrs": private.attributes,
            },
            attributes={"gpu.kernel": flag(kernel), "sym_name": name, **attributes.data},
            regions=[parser.parse_region([*inputs.values, *workgroup.values, *private.values])],
        )
        op._count_workgroup(len(workgroup.values))
        op.respell()
        return op

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_symbol_name(self.sym_name)
        print_arguments(printer, self.arguments, self.arg_attrs, print_func_argument)
        outputs = self.function_type.outputs.data
        if len(outputs) == 1 and not self.res_attrs and not isinstance(outputs[0], FunctionType):
            print_parts(printer, " -> ", outputs[0])
        elif outputs:
            printer.print_string(" -> ")
            print_arguments(printer, outputs, self.res_attrs, print_func_output)
        self._print_attributions(printer, self.workgroup_attrib_attrs, self.private_attrib_attrs)
        printer.print_string(" kernel" if self.is_kernel else "")
        print_attr_dict(printer, self, _IN_SIGNATURE, keyword=True)
        printer.print_string(" ")
        printer.print_region(self.body, print_entry_block_args=False)


_IN_SIGNATURE = (
    *("sym_name", "function_type", "arg_attrs", "res_attrs", "gpu.kernel"),
    *("workgroup_attributions", "workgroup_attrib_attrs", "private_attrib_attrs"),
)


@adds_syntax
class ReturnOp(Extension, stock.ReturnOp):
    assembly_format = "attr-dict ($args^ `:` type($args))?"
