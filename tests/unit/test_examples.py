"""The files in examples/ run, give NumPy's values before and after lowering, and compile."""

import re
import runpy
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16

from xdsl_gpu_reduce import simulator
from xdsl_gpu_reduce.cli import main
from xdsl_gpu_reduce.passes import lower
from xdsl_gpu_reduce.reading import read

EXAMPLES = Path(__file__).parents[2] / "examples"
ROWS = np.random.default_rng(0).normal(size=(3, 700)).round(1).astype(np.float32)
PRINTED = {
    "sum": "[32640]",
    "softmax": "0.643914",
    "layer_norm": "-1.34164",
    "argmax": "[2,  1]",
    "rms_norm": "2.5",
    "compact": "[2,  3]",
}
each_example = pytest.mark.parametrize(
    "path", sorted(EXAMPLES.glob("*.mlir")), ids=lambda p: p.stem
)


@each_example
def test_run(path, capsys):
    assert main(["run", str(path)]) == 0
    assert PRINTED[path.stem] in capsys.readouterr().out


@pytest.fixture(params=[None, "sm_90", "gfx942", "gfx1100"])
def launch(request):
    """Runs an example with a block for each row: unlowered, then lowered for each chip."""

    def launch(name, *arrays):
        module, chip = read(EXAMPLES / f"{name}.mlir"), request.param
        if chip:
            lower(module, chip=chip)
        simulator.launch(module, name, arrays, grid=len(arrays[0]), block=256, chip=chip)

    return launch


on_long_and_short_rows = pytest.mark.parametrize("columns", [700, 5])


@on_long_and_short_rows
def test_softmax(launch, columns):
    rows = ROWS[:, :columns] + np.float32([[0], [-500], [500]])
    rows[0, :3] = -np.inf
    got, powers = np.zeros_like(rows), np.exp(np.float64(rows))
    launch("softmax", rows, got)
    np.testing.assert_allclose(got, powers / powers.sum(1, keepdims=True), rtol=1e-5)


@on_long_and_short_rows
def test_layer_norm_also_of_a_row_with_a_large_mean(launch, columns):
    rows = ROWS[:, :columns] + np.float32([[0], [0], [4000]])
    got, exact = np.zeros_like(rows), np.float64(rows)
    launch("layer_norm", rows, got)
    right = (exact - exact.mean(1, keepdims=True)) / np.sqrt(exact.var(1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(got[:2], right[:2], rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(got[2], right[2], atol=2e-3)


@on_long_and_short_rows
def test_argmax(launch, columns):
    rows, got = ROWS[:, :columns].clip(max=1), np.zeros(3, np.int32)
    rows[0, 1], rows[1] = np.nan, -np.inf
    launch("argmax", rows, got)
    np.testing.assert_array_equal(got, np.nanargmax(rows, axis=1))


@pytest.mark.parametrize("columns", [2104, 8])
def test_rms_norm(launch, columns):
    rows, weights = (np.resize(ROWS, shape).astype(bfloat16) for shape in ((3, columns), columns))
    got, exact = np.zeros_like(rows), np.float64(rows)
    launch("rms_norm", rows, weights, got)
    right = exact / np.sqrt((exact**2).mean(1, keepdims=True) + 1e-5) * np.float64(weights)
    np.testing.assert_allclose(np.float64(got), right, rtol=2**-8)


@on_long_and_short_rows
def test_compact(launch, columns):
    rows = ROWS[:, :columns].copy()
    got, counts = np.zeros_like(rows), np.zeros(3, np.int32)
    launch("compact", rows, got, counts)
    for row, front, count in zip(rows, got, counts, strict=True):
        np.testing.assert_array_equal(front[:count], row[row > 0])
        assert not front[count:].any()


@pytest.mark.needs_mlir
@each_example
@pytest.mark.parametrize("chip", ["sm_90", "gfx942", "gfx1100"])
def test_compile(path, chip, tmp_path):
    output = tmp_path / "kernel.s"
    assert main(["compile", str(path), "--chip", chip, "-o", str(output)]) == 0
    if chip.startswith("gfx"):
        assert "_dpp" in output.read_text()
        command = ["llvm-mc", "-triple=amdgcn-amd-amdhsa", f"-mcpu={chip}", "-filetype=obj"]
    elif shutil.which("ptxas"):
        command = ["ptxas", f"-arch={chip}"]
    else:
        pytest.skip("needs ptxas, from the CUDA toolkit")
    subprocess.run([*command, output, "-o", tmp_path / "kernel.o"], check=True)


def test_pipeline(capsys):
    runpy.run_path(str(EXAMPLES / "pipeline.py"))
    assert re.fullmatch(r"barriers: [12]\nagrees with NumPy: True\n", capsys.readouterr().out)
