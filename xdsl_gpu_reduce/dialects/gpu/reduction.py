"""The one interface of every reduction and scan, MLIR's and the `collective` dialect's."""

from collections.abc import Sequence

from xdsl.dialects.builtin import IntegerAttr, UnitAttr, i32
from xdsl.ir import Attribute, Region, SSAValue
from xdsl.irdl import IRDLOperation, opt_prop_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from xdsl_gpu_reduce.dialects.gpu.attributes import ReductionKind


class ReduceOp(IRDLOperation):
    """Folds `inputs` over the threads of a workgroup, subgroup or cluster that reach the op.

    There is one result for each input, of its type.
    """

    uniform = opt_prop_def(UnitAttr)

    @property
    def is_workgroup(self) -> bool:
        raise NotImplementedError

    @property
    def kind(self) -> ReductionKind | None:
        """None if a body combines the values."""
        raise NotImplementedError

    @property
    def combiner_body(self) -> Region | None:
        """Takes the lower threads' values, then the upper threads'. None if there is a kind."""
        return self.regions[0] if self.kind is None else None

    @property
    def is_commutative(self) -> bool:
        return self.kind is not None or "commutative" in self.properties

    @property
    def inputs(self) -> Sequence[SSAValue]:
        return self.operands[: len(self.results)]

    @property
    def starts(self) -> Sequence[SSAValue]:
        """One for each input of an exclusive scan; otherwise empty."""
        return self.operands[len(self.results) :]

    @property
    def size(self) -> int | None:
        """The lanes of a cluster; None without a cluster."""
        return self._number("cluster_size")

    @property
    def stride(self) -> int:
        stride = self._number("cluster_stride")
        return 1 if stride is None else stride

    def _number(self, name: str) -> int | None:
        attribute = self.properties.get(name)
        return attribute.value.data if isinstance(attribute, IntegerAttr) else None

    def _verify_cluster(self) -> None:
        if self.size is None and self.stride != 1:
            raise VerifyException(
                "cluster stride can only be specified if cluster size is specified"
            )
        for what, number in ("size", self.size), ("stride", self.stride):
            if number is not None and (number < 1 or number.bit_count() != 1):
                raise VerifyException(f"cluster {what} {number} is not a power of two")

    @staticmethod
    def _parse_cluster(parser: Parser) -> dict[str, Attribute]:
        """`(cluster(size = n (, stride = s)?))?`"""
        properties: dict[str, Attribute] = {}

        def parse_field(name: str) -> None:
            parser.parse_keyword(name)
            parser.parse_punctuation("=")
            properties[f"cluster_{name}"] = IntegerAttr.parse_with_type(parser, i32)

        if parser.parse_optional_keyword("cluster"):
            with parser.in_parens():
                parse_field("size")
                if parser.parse_optional_punctuation(","):
                    parse_field("stride")
        return properties

    def _print_cluster(self, printer: Printer) -> None:
        if self.size is not None:
            stride = "" if self.stride == 1 else f", stride = {self.stride}"
            printer.print_string(f" cluster(size = {self.size}{stride})")
