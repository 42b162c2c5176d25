"""The benchmark counts what it says, and gives every peer the same kernel."""

import shutil
from xml.etree import ElementTree

import pytest

from benchmarks import compile_time, counts, report
from benchmarks.contenders import CONTENDERS
from benchmarks.contenders.through_llvm import without_reductions
from benchmarks.isa import Cost, cost
from benchmarks.machine_code import version
from benchmarks.measure import Cell, measure
from benchmarks.shape import Shape
from benchmarks.suites import ROOT, SUITES, Suite, Workload
from xdsl_gpu_reduce.reading import parse
from xdsl_gpu_reduce.toolchain import ToolError

SASS = """
/*0000*/ S2R R0, SR_TID.X ;
/*0010*/ SHFL.IDX PT, R1, R0, RZ, 0x1f ;
/*0020*/ LDG.E.64 R2, desc[UR4][R8.64] ;
/*0030*/ SHFL.BFLY PT, R5, R3, 0x1, 0x1f ;
/*0040*/ SHFL.BFLY PT, R4, R2, 0x1, 0x1f ;
/*0050*/ DADD R2, R2, R4 ;
/*0060*/ @P0 BRA `(.L_x_0) ;
/*0070*/ SHFL.BFLY PT, R3, R3, 0x2, 0x1f ;
/*0080*/ BRA `(.L_x_1) ;
.L_x_0:
/*0090*/ SHFL.BFLY PT, R3, R3, 0x4, 0x1f ;
.L_x_1:
/*00a0*/ STS.64 [R1], R2 ;
/*00b0*/ BAR.SYNC.DEFER_BLOCKING 0x0 ;
/*00c0*/ LDS R6, [R1] ;
/*00d0*/ EXIT ;
/*00e0*/ SHFL.BFLY PT, R6, R6, 0x1, 0x1f ;
/*00f0*/ NOP ;
"""
AMDGCN = """
  v_readfirstlane_b32 s0, v0
  global_load_b64 v[2:3], v0, s[0:1]
  v_add_f32_dpp v3, v3, v3 row_xmask:1 row_mask:0xf bank_mask:0xf
  v_dual_mov_b32 v4, v3 :: v_dual_mov_b32 v3, v2
  v_add_f32_dpp v3, v3, v3 row_xmask:1 row_mask:0xf bank_mask:0xf ; not after the first
  ds_store_b64 v0, v[3:4]
  s_barrier_signal -1
  s_barrier_wait -1
  ds_load_b32 v1, v0
  v_readlane_b32 s0, v1, 15
  s_endpgm
"""


def test_counts_and_chain():
    assert cost(SASS) == Cost(instructions=14, cross_lane=5, barriers=1, chain=3)
    assert cost(AMDGCN) == Cost(instructions=11, cross_lane=4, barriers=1, chain=3)


def test_stored_workloads_are_what_the_peers_are_given():
    assert len(SUITES["core"].workloads) == 14
    for workload in SUITES["core"].workloads:
        assert workload.mlir.partition("\n")[2] == workload.shape.mlir()


@pytest.mark.parametrize("suite", SUITES.values(), ids=SUITES)
def test_workloads_and_baselines_are_valid(suite):
    assert len({workload.name for workload in suite.workloads}) == len(suite.workloads)
    for workload in suite.workloads:
        assert "_reduce" in str(parse(workload.mlir))
        assert "_reduce" not in str(parse(without_reductions(workload.mlir)))


def test_behind_means_instructions_barriers_or_chain():
    peers = {"triton": Cost(26, 8, 1, 9), "mlir": Cost(44, 10, 2, 12)}
    assert not report.shortfalls(
        Cell("w", "sm_90", "all_reduce", peers | {"ours": Cost(26, 9, 1, 10)})
    )
    assert report.shortfalls(
        Cell("w", "sm_90", "all_reduce", peers | {"ours": Cost(27, 9, 2, 11)})
    ) == [
        "27 instructions, Triton 26",
        "2 barriers, Triton 1",
        "chain of 11, Triton 9",
    ]


def test_mean_is_geometric():
    cells = [
        Cell("w", "c", "all_reduce", {"ours": Cost(5, 0, 0, 0), "cub": Cost(n, 0, 0, 0)})
        for n in (10, 40)
    ]
    assert report.mean_ratio(cells, "cub") == pytest.approx(4)
    assert report.mean_ratio(cells, "triton") is None


@pytest.fixture
def peers():
    try:
        for contender in CONTENDERS:
            version(contender)
    except ToolError as error:
        pytest.skip(str(error))


def test_every_contender_is_measured_and_the_docs_are_written(peers, tmp_path, monkeypatch):
    suite = Suite("core", ("sm_90", "gfx942"), SUITES["core"].workloads[8:9])
    nvidia, amd = cells = measure(suite, CONTENDERS, tmp_path / "cache")
    # A butterfly over 32 lanes is five exchanges. CUB then broadcasts.
    chains = {name: cost.chain for name, cost in nvidia.costs.items()}
    assert chains == {"ours": 5, "mlir": 5, "cub": 6, "triton": 5}
    assert nvidia.costs["mlir"] == Cost(10, 5, 0, 5)
    assert list(amd.costs) == ["ours", "mlir", "triton"]

    for contender in CONTENDERS.values():
        monkeypatch.setattr(contender, "compile", None)
    assert measure(suite, CONTENDERS, tmp_path / "cache") == cells

    docs = shutil.copytree(ROOT / "docs", tmp_path / "docs")
    shutil.copy(ROOT / "README.md", tmp_path)
    counts.write_docs(dict.fromkeys(SUITES, cells), docs)
    for page in ("performance.md", "performance-tables.md"):
        text = (docs / page).read_text()
        assert "`w09_sub_add_f32`" in text and "`w10_sub_add_i32`" not in text
    assert "w09_sub_add_f32" in ElementTree.parse(docs / "performance.svg").getroot().itertext()


def test_a_source_that_fails_spares_the_rest_of_its_batch(peers, tmp_path):
    shapes = [Shape("all", ("add",), element) for element in ("f16", "f32")]
    suite = Suite("s", ("sm_90",), tuple(Workload(s.name, s.mlir(), s) for s in shapes))
    narrow, wide = measure(suite, ["mlir"], tmp_path)
    assert "mlir" in narrow.failures and wide.costs["mlir"].barriers == 2


def test_compile_time_inputs():
    assert str(parse(compile_time.many_kernels(20))).count("gpu.func") == 20
    for chained in (False, True):
        assert str(parse(compile_time.many_reductions(20, chained))).count("all_reduce") == 20
