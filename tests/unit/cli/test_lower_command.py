"""`xdsl-gpu lower`, and where the commands may write."""

import os
import subprocess
from pathlib import Path

import pytest

from xdsl_gpu_reduce.cli import main

KERNEL = """\
gpu.module @kernels TARGET {
  gpu.func @k(%x: f32, %out: memref<64xf32>) kernel
      attributes {known_block_size = array<i32: 64, 1, 1>} {
    %t = gpu.thread_id x
    %four = gpu.subgroup_reduce add %x uniform cluster(size = 4) : (f32) -> f32
    %sum = gpu.all_reduce add %four uniform {} : (f32) -> f32
    memref.store %sum, %out[%t] : memref<64xf32>
    gpu.return
  }
}
"""


@pytest.fixture
def gpu(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(command, target=""):
        Path("k.mlir").write_text(KERNEL.replace("TARGET", target))
        return main(command.split()), "".join(capsys.readouterr())

    return call


@pytest.mark.parametrize(
    ("flags", "target", "expected"),
    [
        ("", "", "gpu.shuffle"),
        ("--chip gfx942", "", "amdgpu.dpp"),
        ("--to-subgroup --subgroup-size 32", "", "gpu.subgroup_reduce"),
        ("", '[#nvvm.target<chip = "sm_90">]', "nvvm.shfl"),
        ("", "[#nvvm.target]", "gpu.shuffle"),
        ("--chip sm_90", "[#nvvm.target]", "nvvm.shfl"),
        ("--chip gfx1100 --subgroup-size 64", "[#rocdl.target]", "amdgpu.dpp"),
        ("", '[#nvvm.target, #nvvm.target<chip = "sm_90">]', "nvvm.shfl"),
    ],
)
def test_the_chip_comes_from_the_flag_or_the_target(gpu, flags, target, expected):
    status, output = gpu(f"lower k.mlir {flags} -o out.mlir", target)
    assert (status, output) == (0, "")
    text = Path("out.mlir").read_text()
    assert expected in text and "all_reduce" not in text
    assert gpu(f"check k.mlir out.mlir {flags.removeprefix('--to-subgroup')}", target)[0] == 0


@pytest.mark.parametrize(
    ("flags", "target"),
    [
        ("--chip gfx942", '[#rocdl.target<chip = "gfx900">]'),
        ("--chip gfx1100 --subgroup-size 32", '[#rocdl.target<features = "+wavefrontsize64">]'),
    ],
)
def test_what_a_target_does_name_may_be_contradicted(gpu, flags, target):
    status, output = gpu(f"lower k.mlir {flags}", target)
    assert status == 2 and "contradicts" in output


@pytest.mark.parametrize("command", ["lower k.mlir", "draw k.mlir", "check other.mlir k.mlir"])
@pytest.mark.parametrize("output", ["k.mlir", "./link"])
def test_the_output_never_replaces_an_input(gpu, command, output):
    os.symlink("k.mlir", "link")
    status, message = gpu(f"{command} -o {output}")
    assert status == 2 and "is an input" in message
    assert Path("k.mlir").read_text() == KERNEL.replace("TARGET", "")


def test_open_streams_are_written_and_not_replaced(gpu):
    gpu("lower k.mlir -o out.mlir")
    script = """echo kept > log
    xdsl-gpu lower k.mlir -o /dev/stdout >> log
    xdsl-gpu lower k.mlir -o /dev/fd/3 3>> log
    ! xdsl-gpu lower - -o k.mlir < k.mlir"""
    subprocess.run(["bash", "-ec", script], check=True, capture_output=True)
    assert Path("log").read_text() == "kept\n" + 2 * Path("out.mlir").read_text()


def test_any_bytes_in_an_opaque_attribute_pass_through(tmp_path, capfdbinary):
    attribute = b'#acme.text<"\xc3\xa9 \xe9">'
    (tmp_path / "k.mlir").write_bytes(b'"acme.op"() {a = %s} : () -> ()' % attribute)
    assert main(["lower", str(tmp_path / "k.mlir")]) == 0
    assert attribute in capfdbinary.readouterr().out
