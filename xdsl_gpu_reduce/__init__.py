"""Lowers MLIR's GPU reductions to shuffles, AMD DPP and NVIDIA redux.

`__init__.pyi` lists the public names. Each loads when it is first used, because every run of
`xdsl-opt` imports this package.
"""

# pyright: reportMissingTypeStubs=false, reportUnknownVariableType=false

from lazy_loader import attach_stub

__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
