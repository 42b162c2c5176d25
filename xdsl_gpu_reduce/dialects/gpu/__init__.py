"""MLIR 22's `gpu` dialect. An op that stock xDSL also has is an instance of the stock class."""

# ruff: noqa: F403

from xdsl.dialects.gpu import AsyncTokenType as AsyncTokenType
from xdsl.dialects.gpu import DimensionAttr as DimensionAttr
from xdsl.dialects.gpu import DimensionEnum as DimensionEnum

from xdsl_gpu_reduce.dialects.extension import dialect_of
from xdsl_gpu_reduce.dialects.gpu.attributes import *
from xdsl_gpu_reduce.dialects.gpu.attributions import *
from xdsl_gpu_reduce.dialects.gpu.collectives import *
from xdsl_gpu_reduce.dialects.gpu.device import *
from xdsl_gpu_reduce.dialects.gpu.functions import *
from xdsl_gpu_reduce.dialects.gpu.host import *
from xdsl_gpu_reduce.dialects.gpu.ids import *
from xdsl_gpu_reduce.dialects.gpu.launches import *
from xdsl_gpu_reduce.dialects.gpu.reduction import *

DIALECT = dialect_of("gpu", globals())
