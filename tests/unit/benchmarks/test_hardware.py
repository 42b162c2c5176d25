"""The GPU benchmark's logic, against a stand-in for CuPy that runs kernels in the simulator."""

import json
import lzma
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks import hardware
from benchmarks.suites import ROOT, SUITES
from xdsl_gpu_reduce import simulator
from xdsl_gpu_reduce.passes import lower
from xdsl_gpu_reduce.reading import parse

BUNDLE = json.loads(lzma.decompress(hardware.BUNDLE.read_bytes()))
WORKLOADS = {workload.name: workload for workload in SUITES["core"].workloads}
MULTIPROCESSORS = 2


class Array(np.ndarray):
    def get(self):
        return np.array(self)


class FakeCupy:
    """A launch takes 5 us, and 40 ns a trip for each wave of blocks.

    It checks the arguments against the PTX, and then runs our lowering of the same workload.
    """

    def __init__(self, capability="86", spoil=None):
        self.clock, self.spoil, self.targets = 0.0, spoil, set()
        attributes = {"MultiProcessorCount": MULTIPROCESSORS}
        device = SimpleNamespace(id=0, compute_capability=capability, attributes=attributes)
        self.cuda = SimpleNamespace(
            Device=lambda: device,
            Event=self.event,
            get_elapsed_time=lambda start, end: (end.time - start.time) / 1e6,
            runtime=SimpleNamespace(getDeviceProperties=lambda _: {"name": b"Fake GPU"}),
        )

    def asarray(self, array):
        return array.copy().view(Array)

    def event(self):
        event = SimpleNamespace(synchronize=lambda: None)
        event.record = lambda: setattr(event, "time", self.clock)
        return event

    def RawModule(self, *, path):
        ptx = Path(path).read_text()
        self.targets |= set(re.findall(r"\.target (\w+)", ptx))
        held = {k["entry"]: k for ks in BUNDLE["kernels"].values() for k in ks if k["ptx"] == ptx}
        return SimpleNamespace(get_function=lambda name: self.function(held[name], name))

    def function(self, built, name):
        parameters, limits = re.findall(rf"\.entry {name}\((.*?)\)(.*?)\{{", built["ptx"], re.S)[0]
        widths = [int(bits) for bits in re.findall(r"\.param \.[bu](\d+)", parameters)]
        module = parse(WORKLOADS[built["workload"]].shape.mlir(repeated=True))
        if built["contender"] == "ours":
            lower(module, chip="sm_80")

        def launch(grid, block, args, *, shared_mem):
            assert [64 if isinstance(a, Array) else 8 * a.itemsize for a in args] == widths
            assert re.findall(r"ntid (\d+)", limits) in ([], [str(block[0])])
            assert bool(shared_mem) == (".extern .shared" in built["ptx"])
            arrays = [np.asarray(a) for a in args if isinstance(a, Array)]
            trips = int(args[len(arrays)])
            self.clock += 5000 + 40 * trips * -(-grid[0] // MULTIPROCESSORS)
            if trips in hardware.CHECKED_TRIPS:
                simulator.launch(module, None, [*arrays, trips], block=(*block, 1, 1), chip="sm_80")
                if self.spoil == (built["contender"], built["workload"][:3], trips):
                    arrays[-1][block[0] - 1] *= 2

        return launch


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    def run(cupy, workloads="w"):
        kernels = {
            chip: [k for k in kernels if k["workload"].startswith(workloads)]
            for chip, kernels in BUNDLE["kernels"].items()
        }
        path = tmp_path / "bundle.xz"
        path.write_bytes(
            lzma.compress(json.dumps(BUNDLE | {"kernels": kernels}).encode(), preset=0)
        )
        monkeypatch.setitem(sys.modules, "cupy", cupy)
        return hardware.main(path), re.sub(" +", " ", "".join(capsys.readouterr()))

    return run


def test_times_every_workload_net_of_the_launch(run):
    status, text = run(cupy := FakeCupy())
    assert status == 0 and "WRONG" not in text and cupy.targets == {"sm_80"}
    assert all(text.count(name) == 2 for name in WORKLOADS)
    assert "| w01_all_add_f32_b256 | 40.0 | 40.0 | 40.0 | 40.0 |" in text
    # Each 40 ns, two multiprocessors finish a block of 256 vectors of 8.
    assert "| w12_sub_add_v8f32 | 102.4 | 102.4 | 102.4 | 102.4 |" in text
    assert "| w03_all_add_f32_dyn | 40.0 | 40.0 | - | - |" in text


@pytest.mark.parametrize(
    ("who", "trips", "status"), [("ours", 1, 1), ("ours", 2, 1), ("cub", 1, 0)]
)
def test_a_wrong_value_is_marked(run, who, trips, status):
    got, text = run(FakeCupy(spoil=(who, "w01", trips)), "w01")
    assert got == status and text.count("WRONG") == 2


@pytest.mark.parametrize(("capability", "target"), [("75", "sm_75"), ("120", "sm_90")])
def test_picks_the_newest_ptx_that_runs(run, capability, target):
    assert run(cupy := FakeCupy(capability), ("w01", "w13"))[0] == 0
    assert cupy.targets == {target}


def test_says_what_is_missing(run):
    assert run(FakeCupy("70")) == (2, "error: no prebuilt PTX is old enough for sm_70\n")
    assert "needs an NVIDIA GPU and CuPy" in run(None)[1]


def test_needs_only_numpy():
    check = "import sys, benchmarks.hardware; sys.exit('xdsl' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], cwd=ROOT, check=True)


@pytest.mark.skipif(not shutil.which("ptxas"), reason="needs ptxas, from the CUDA toolkit")
@pytest.mark.parametrize(("chip", "gpu"), [("sm_75", "sm_75"), ("sm_90", "sm_120")])
def test_ptxas_accepts_the_prebuilt_ptx(chip, gpu, tmp_path):
    for ptx in {built["ptx"] for built in BUNDLE["kernels"][chip]}:
        command = ["ptxas", f"-arch={gpu}", "-", "-o", tmp_path / "kernel.cubin"]
        subprocess.run(command, input=ptx, text=True, check=True)
