"""Reads MLIR as people save it, into a verified module whose ops know their place in the file."""

import io
import sys
from dataclasses import replace
from pathlib import Path

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.utils.exceptions import ParseError

from xdsl_gpu_reduce.errors import Refusal
from xdsl_gpu_reduce.ir.verification import cause, verify
from xdsl_gpu_reduce.overlay import register
from xdsl_gpu_reduce.overlay.parser import Reader

_EXCERPT_MARGIN = 60
_BYTECODE_MAGIC = b"ML\xefR"


def read(path: str | Path) -> ModuleOp:
    """Parses a UTF-8 file, or standard input for `-`."""
    try:
        data = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
    except OSError as error:
        raise Refusal(f"cannot read {path}: {error.strerror}") from None
    name = "<stdin>" if path == "-" else str(path)
    if data.startswith(_BYTECODE_MAGIC):
        raise Refusal(f"{name} is MLIR bytecode; pass it through `mlir-opt` to get text")
    # As in MLIR, a comment may hold any bytes.
    return parse(data.decode("utf-8", "surrogateescape"), name)


def parse(text: str, name: str = "<input>") -> ModuleOp:
    """The module in `text`, verified, with our `gpu` classes. Raises only `Refusal`.

    Each op's location is its position in `text`, also where the text gives it another.
    """
    ctx = Context()
    register(ctx)
    text = io.StringIO(text.removeprefix("\ufeff"), newline=None).read()
    try:
        module = Reader(ctx, text, name).read_module()
    except ParseError as error:
        raise _SyntaxRefusal(error) from None
    verify(module)
    return module


class _SyntaxRefusal(Refusal):
    """`file:line:col: error: cause`, then that part of the line, and a caret."""

    def __init__(self, error: ParseError) -> None:
        text, offset, message = str(error.span.input.content), error.span.start, cause(error.msg)
        if offset >= (end := len(text.rstrip())):
            offset, message = end, f"unexpected end of file: {message}"
        elif text[offset:].split(maxsplit=1) == [text[offset:]]:
            message += "; the file ends in this word, so it may be cut off"
        place = replace(error.span, start=offset).get_location()
        start = offset - min(place.col - 1, _EXCERPT_MARGIN)
        excerpt = text[start : offset + _EXCERPT_MARGIN].partition("\n")[0].rstrip()
        excerpt = "".join(char if char.isprintable() else " " for char in excerpt)
        super().__init__("".join(c if c.isprintable() else repr(c)[1:-1] for c in message))
        self.args = (f"{place}: {self}\n{excerpt}\n{' ' * (offset - start)}^",)
