"""This project and its peers. Each is a module that writes a workload and compiles it."""

from benchmarks.contenders import cpp, mlir, triton
from benchmarks.contenders.common import Contender

PEERS: list[Contender] = [mlir, triton, cpp]
