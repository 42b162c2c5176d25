"""The back ends. Nothing else in the lowering knows a vendor."""

from xdsl_gpu_reduce.lowering.backends.amd import AmdBackend
from xdsl_gpu_reduce.lowering.backends.generic import GenericBackend
from xdsl_gpu_reduce.lowering.backends.nvidia import NvidiaBackend
from xdsl_gpu_reduce.lowering.emit.backend import Backend
from xdsl_gpu_reduce.targets import Target
from xdsl_gpu_reduce.targets.chips import Vendor

_BACKENDS = {Vendor.GENERIC: GenericBackend, Vendor.NVIDIA: NvidiaBackend, Vendor.AMD: AmdBackend}


def backend_for(target: Target) -> Backend:
    return _BACKENDS[target.chip.vendor](target, target.chip.features)
