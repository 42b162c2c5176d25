"""The compile-time benchmark runs, on tiny inputs."""

import re
import sys

import pytest

from benchmarks import compile_time
from benchmarks.usage import usage
from xdsl_gpu_reduce.reading import parse


@pytest.mark.needs_mlir
def test_both_routes_reach_assembly(tmp_path, monkeypatch):
    monkeypatch.setattr(compile_time, "_CHIPS", ["gfx942"])
    text = compile_time.versus(tmp_path, 1, sizes=(1, 2))
    times = re.findall(r"([\d.]+) s \(([\d.]+)\)", text)
    assert len(times) == 4 and all(float(total) > float(lowering) for total, lowering in times)


def test_inputs_have_the_size_asked_for():
    sources = [compile_time.many_kernels(5), *(compile_time.many_reductions(5, c) for c in (0, 1))]
    for source in sources:
        assert sum(op.name == "gpu.all_reduce" for op in parse(source).walk()) == 5


def test_peak_memory_is_the_commands_own():
    ballast = b"x" * (200 << 20)
    used = usage([sys.executable, "-S", "-c", "b'x' * (50 << 20)"])
    assert 50 < used.mebibytes < len(ballast) >> 20
