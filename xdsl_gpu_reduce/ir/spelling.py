"""Attributes as their file spelled them, so that they can be written back unchanged.

xDSL does not hold all that MLIR does: it drops a NaN's payload, multiplies affine maps out, and
knows few dialects. So the reader notes the text of such an attribute on the attribute itself,
where it survives cloning, and `printing.to_text` prints that text.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from xdsl.ir import Attribute, BuiltinAttribute, Data, TypeAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

STRING = r'"(?:[^"\\\n]|\\.)*+"'
ALIAS_USE = re.compile(rf"{STRING}|([#!][A-Za-z_][\w$-]*+)(?![.<])")
"""Group 1 is `#map` or `!tile`. A dialect's attribute has a dot in its name, or a `<` after it."""

_DEFINITION = re.compile(r"^[ \t]*([#!][\w$-]+)\s*=\s*", re.MULTILINE)
_METADATA = re.compile(r"^[ \t]*\{-#.*?#-\}", re.MULTILINE | re.DOTALL)
_WORD = re.compile(rf"(?:{STRING}|::|[\w$.#!@+-])*+")
_BRACKET = re.compile(rf"{STRING}|//.*|->|[][(){{}}<>]")
_CONTINUATION = re.compile(r"\s*(?::|->)\s*")


def end_of_attribute(text: str, start: int) -> int:
    """Where the attribute or type at `start` ends, going by its brackets alone."""
    while True:
        end = word.end() if (word := _WORD.match(text, start)) else start
        while text.startswith(("<", "(", "[", "{"), end):
            end = end_of_brackets(text, end)
        if (more := _CONTINUATION.match(text, end)) is None:
            return end
        start = more.end()


def end_of_brackets(text: str, start: int) -> int:
    """The position after the bracket that closes the one at `start`."""
    open_brackets: list[str] = []
    for match in _BRACKET.finditer(text, start):
        token = match[0]
        # Inside other brackets, `<` and `>` may be comparisons.
        counts_angles = open_brackets[-1:] in ([], ["<"])
        if token in ("(", "[", "{") or (token == "<" and counts_angles):
            open_brackets.append(token)
        elif token in (")", "]", "}") or (token == ">" and counts_angles):
            open_brackets.pop()
            if not open_brackets:
                return match.end()
    return len(text)


@dataclass(eq=False)
class SourceFile:
    """What a spelling may refer to: its file's aliases and resources."""

    text: str

    @cached_property
    def aliases(self) -> dict[str, str]:
        return {
            match[1]: self.text[match.end() : end_of_attribute(self.text, match.end())]
            for match in _DEFINITION.finditer(self.text)
        }

    def definitions(self, spellings: Iterable[str]) -> list[str]:
        """The aliases that `spellings` use, directly or not, in the file's order."""
        used: set[str] = set()
        pending = list(spellings)
        while pending:
            new = {name for name in ALIAS_USE.findall(pending.pop()) if name in self.aliases} - used
            used |= new
            pending += (self.aliases[name] for name in new)
        return [f"{name} = {text}" for name, text in self.aliases.items() if name in used]

    def resources(self) -> list[str]:
        """Each `{-# ... #-}`, which holds the data of `dense_resource` attributes."""
        return _METADATA.findall(self.text) if "{-#" in self.text else []


class Spelling(NamedTuple):
    text: str
    file: SourceFile


def spelling_of(attribute: Attribute) -> Spelling | None:
    return vars(attribute).get("spelling")


def spell(attribute: Attribute, spelling: Spelling | None) -> None:
    """Notes the text of `attribute`, unless it has one. Equality does not look at it."""
    if spelling is not None:
        vars(attribute).setdefault("spelling", spelling)


class Verbatim(Data[str], BuiltinAttribute):
    """An attribute or type that we hold only as its text."""

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> str:
        parser.raise_error(f"'{cls.name}' has no syntax of its own")

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(self.data, indent=0)

    def print_builtin(self, printer: Printer) -> None:
        self.print_parameter(printer)


@irdl_attr_definition
class OpaqueAttr(Verbatim):
    name = "builtin.opaque"


@irdl_attr_definition
class OpaqueType(Verbatim, TypeAttribute):
    name = "builtin.opaque_type"
