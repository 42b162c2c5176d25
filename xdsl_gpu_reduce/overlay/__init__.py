"""All that reaches into xDSL: joins our dialects to its own, and patches its parser and printer.

`xdsl-opt` imports this package as it starts, so nothing here imports a dialect until asked to.
"""

from xdsl_gpu_reduce.overlay.adoption import adopted
from xdsl_gpu_reduce.overlay.registry import install, register

__all__ = ["adopted", "install", "register"]
