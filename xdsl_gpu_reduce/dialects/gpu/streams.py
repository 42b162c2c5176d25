"""`async [%token, ...]`, which orders the host's work on the device."""

from collections.abc import Sequence

from xdsl.dialects.gpu import AsyncTokenType
from xdsl.ir import SSAValue
from xdsl.irdl import IRDLOperation
from xdsl.irdl import declarative_assembly_format as formats
from xdsl.parser import Parser
from xdsl.printer import Printer

from xdsl_gpu_reduce.dialects.syntax import print_parts


def token_type(is_async: object) -> list[AsyncTokenType]:
    return [AsyncTokenType()] if is_async else []


def parse_async(parser: Parser) -> tuple[Sequence[AsyncTokenType], Sequence[SSAValue]]:
    """The type of the optional token result, and the tokens that the op waits for."""
    token = token_type(parser.parse_optional_keyword("async"))
    dependencies = parser.parse_optional_comma_separated_list(
        parser.Delimiter.SQUARE, lambda: parser.parse_operand(AsyncTokenType())
    )
    return token, dependencies or ()


def print_async(printer: Printer, token: object, dependencies: Sequence[SSAValue]) -> None:
    if token:
        printer.print_string(" async")
    if dependencies:
        print_parts(printer, " [", dependencies, "]")


@formats.irdl_custom_directive
class Async(formats.CustomDirective):
    """The same as part of an assembly format, where it is spelled `ASYNC`."""

    token: formats.TypeDirective
    dependencies: formats.VariadicOperandVariable

    def parse(self, parser: Parser, state: formats.ParsingState) -> None:
        self.token.set(state, token_type(parser.parse_optional_keyword("async")))
        names = parser.parse_optional_comma_separated_list(
            parser.Delimiter.SQUARE, parser.parse_unresolved_operand
        )
        self.dependencies.set(state, names or ())

    def print(self, printer: Printer, state: formats.PrintingState, op: IRDLOperation) -> None:
        print_async(printer, self.token.get(op), self.dependencies.get(op))


ASYNC = "custom<Async>(type($asyncToken), $asyncDependencies)"
