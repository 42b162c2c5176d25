"""The plugin inside `xdsl-opt`: beside other plugins, at start-up, and when a pass refuses."""

import os
import subprocess
import sys

import pytest

PEER = """
from xdsl.ir import Dialect
from xdsl.irdl import IRDLOperation, irdl_op_definition
from xdsl.universe import Universe

def amdgpu():
    @irdl_op_definition
    class Barrier(IRDLOperation):
        name = "amdgpu.lds_barrier"
        assembly_format = "`theirs` attr-dict"

    @irdl_op_definition
    class Other(IRDLOperation):
        name = "amdgpu.other"
        assembly_format = "attr-dict"

    return Dialect("amdgpu", [Barrier, Other])

UNIVERSE = Universe(all_dialects={"amdgpu": amdgpu})
"""
LOOKS_AT_ITS_PEERS = """
from importlib.metadata import entry_points
for entry in entry_points(group="xdsl.universe"):
    entry.load()
"""
OLD_KIND = """
gpu.module @kernels {
  gpu.func @kernel(%x: f32) kernel {
    %0 = gpu.all_reduce max %x uniform {} : (f32) -> f32
    gpu.return
  }
}
"""


def run(*command, stdin="", **environment):
    environment = os.environ | environment
    return subprocess.run(command, input=stdin, capture_output=True, text=True, env=environment)


@pytest.mark.parametrize("name", ["a_peer", "z_peer"])
@pytest.mark.parametrize("source", [PEER, PEER + LOOKS_AT_ITS_PEERS], ids=["plain", "looking"])
def test_a_peer_that_owns_a_dialect_keeps_its_ops_and_gains_ours(name, source, tmp_path):
    (tmp_path / f"{name}.py").write_text(source)
    info = tmp_path / f"{name}-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[xdsl.universe]\n{name} = {name}:UNIVERSE\n")
    ops = ["amdgpu.lds_barrier theirs", "amdgpu.other", "%1 = amdgpu.dpp %0 %0 row_mirror : i32"]
    text = "\n".join(["%0 = arith.constant 0 : i32", *ops])
    done = run("xdsl-opt", stdin=text, PYTHONPATH=str(tmp_path))
    assert done.returncode == 0, done.stderr
    assert [line.strip() for line in done.stdout.splitlines()[2:5]] == ops


def modules_after_xdsl_opt(text, *arguments):
    script = "from xdsl.tools.xdsl_opt import main; main()\n"
    script += "import sys; print(*sys.modules, file=sys.stderr)"
    done = run(sys.executable, "-c", script, *arguments, stdin=text)
    assert done.returncode == 0, done.stderr
    return set(done.stderr.split())


def test_nothing_loads_until_it_is_used():
    modules = modules_after_xdsl_opt("func.func @f() { func.return }")
    parts = {name.split(".")[1] for name in modules if name.startswith("xdsl_gpu_reduce.")}
    assert parts == {"universe", "overlay"}
    assert not modules & {"numpy", "xdsl.dialects.gpu", "xdsl.dialects.llvm"}


def test_a_lowering_does_not_load_numpy():
    modules = modules_after_xdsl_opt(OLD_KIND.replace("max", "add"), "-p", "lower-gpu-all-reduce")
    assert "xdsl_gpu_reduce.passes" in modules
    assert not modules & {"numpy", "xdsl_gpu_reduce.simulator"}


def test_a_refusal_is_a_message_without_a_traceback():
    done = run("xdsl-opt", "-p", "lower-gpu-all-reduce", stdin=OLD_KIND)
    assert done.returncode != 0
    assert done.stderr.startswith("stdin:4:10: error: 'gpu.all_reduce'")
    assert len(done.stderr.splitlines()) == 1


def test_verify_diagnostics_still_catches_a_refusal():
    done = run("xdsl-opt", "-p", "lower-gpu-all-reduce", "--verify-diagnostics", stdin=OLD_KIND)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("stdin:4:10: error: 'gpu.all_reduce'")


@pytest.mark.parametrize(
    "change, named",
    [
        ("del AttrParser._parse_location", "AttrParser._parse_location"),
        ("del Parser._get_op_by_name", "Parser._get_op_by_name"),
        ("Parser.parse_operation = lambda self, more: 0", "parameters of Parser.parse_operation"),
        ("MLIRLexer._unescaped_characters_regex = re.compile('x')", "string literals"),
    ],
)
def test_a_changed_xdsl_stops_the_plugin(change, named):
    program = (
        "import re; from xdsl.parser import AttrParser, Parser;"
        f"from xdsl.utils.mlir_lexer import MLIRLexer; {change};"
        "import xdsl_gpu_reduce; xdsl_gpu_reduce.parse('gpu.barrier')"
    )
    errors = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert "ImportError: xdsl-gpu-reduce relies on" in errors and named in errors
