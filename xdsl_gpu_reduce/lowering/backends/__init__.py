"""The back ends. Nothing else in the lowering knows a vendor."""

from functools import cache

from xdsl_gpu_reduce.lowering.backends.amd import AmdBackend
from xdsl_gpu_reduce.lowering.backends.generic import GenericBackend
from xdsl_gpu_reduce.lowering.backends.nvidia import NvidiaBackend
from xdsl_gpu_reduce.lowering.backends.spirv import SpirvBackend
from xdsl_gpu_reduce.lowering.emit.backend import Backend
from xdsl_gpu_reduce.targets import Target
from xdsl_gpu_reduce.targets.chips import Feature, Vendor

_ALL = ~Feature(0)
_BACKENDS = {
    Vendor.GENERIC: GenericBackend,
    Vendor.NVIDIA: NvidiaBackend,
    Vendor.AMD: AmdBackend,
    Vendor.SPIRV: SpirvBackend,
}


@cache
def backend_for(target: Target, tune: str | None = None, allowed: Feature = _ALL) -> Backend:
    """Plans are cached by back end, so each is made once."""
    return _BACKENDS[target.chip.vendor](target, target.chip.features & allowed, tune)
