"""Patches xDSL's lexer, whose time doubles with each character of a string that is not closed."""

# pyright: reportPrivateUsage=false

import re
from functools import cache

from xdsl.utils.mlir_lexer import MLIRLexer

from xdsl_gpu_reduce.overlay.patching import require, unsupported


@cache
def patch_lexer() -> None:
    require(MLIRLexer, "_unescaped_characters_regex")
    # The pattern repeats `[...]+`. As `[...]++` it matches the same and does not backtrack.
    pattern = MLIRLexer._unescaped_characters_regex.pattern
    if "]+|" not in pattern:
        raise unsupported("the pattern of string literals")
    MLIRLexer._unescaped_characters_regex = re.compile(pattern.replace("]+|", "]++|"))
