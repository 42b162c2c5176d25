"""The back ends. Nothing else in the lowering knows a vendor."""

from functools import cache
from pkgutil import resolve_name

from xdsl_gpu_reduce.lowering.emit.backend import Backend
from xdsl_gpu_reduce.targets import Target
from xdsl_gpu_reduce.targets.chips import Feature, Vendor

_ALL = ~Feature(0)
_BACKENDS = {
    Vendor.GENERIC: "generic:GenericBackend",
    Vendor.NVIDIA: "nvidia:NvidiaBackend",
    Vendor.AMD: "amd:AmdBackend",
    Vendor.SPIRV: "spirv:SpirvBackend",
}
"""Each loads when it is first used, with its vendor's dialects."""


@cache
def backend_for(target: Target, tune: str | None = None, allowed: Feature = _ALL) -> Backend:
    """Plans are cached by back end, so each is made once."""
    backend: type[Backend] = resolve_name(f"{__name__}.{_BACKENDS[target.chip.vendor]}")
    return backend(target, target.chip.features & allowed, tune)
