"""Input as people save it gives the same module; a faulty file gets its place and its cause."""

import io
import sys

import pytest

from support.ir_text import printed
from xdsl_gpu_reduce import reading
from xdsl_gpu_reduce.errors import Refusal, place
from xdsl_gpu_reduce.overlay.parser import MAX_NESTING

KERNEL = """\
gpu.module @kernels {
  gpu.func @kernel(%x: f32, %p: i1) kernel {
    %sum = gpu.all_reduce add %x uniform {} : (f32) -> f32
    scf.if %p {
      gpu.barrier
    }
    gpu.return
  }
}
"""
ACCENTS = KERNEL.replace("kernel {", "kernel { // réduction")


def places(module):
    return [place(op).partition(":")[2] for op in module.walk()]


def refusal(text):
    with pytest.raises(Refusal) as caught:
        reading.parse(text, "in.mlir")
    return str(caught.value)


def function(body):
    return f"func.func @f(%p: i1, %x: i32) {{\n{body}\n}}"


def test_every_op_has_the_position_of_its_name():
    # The module and the `scf.yield` are implied.
    expected = ["1:1", "1:1", "2:3", "3:12", "4:5", "5:7", "4:5", "7:5"]
    assert places(reading.parse(KERNEL)) == expected


@pytest.mark.parametrize(
    "data",
    [
        KERNEL.replace("\n", "\r\n").encode(),
        ACCENTS.replace("\n", "\r").encode(),
        KERNEL.encode("utf-8-sig"),
        KERNEL.rstrip().encode(),
        ACCENTS.encode(),
        ACCENTS.encode("cp1252"),
    ],
    ids=["crlf", "cr", "bom", "no-final-newline", "accents", "windows-accents"],
)
def test_a_file_as_people_save_it(data, tmp_path, monkeypatch):
    path = tmp_path / "kernel.mlir"
    path.write_bytes(data)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    expected = reading.parse(KERNEL)
    for module in reading.read(path), reading.read("-"):
        assert printed(module) == printed(expected)
        assert places(module) == places(expected)


def test_debug_info_of_a_file_with_an_accent_in_its_name():
    text = KERNEL.replace("gpu.barrier", r'gpu.barrier loc("\C3\A9"("r\C3\A9duction.mlir":9:9))')
    assert places(reading.parse(text)) == places(reading.parse(KERNEL))


def test_a_long_string_that_is_not_closed():
    assert "before closing string literal" in refusal('"' + "gpu.barrier" * 50)


def test_a_missing_file(tmp_path):
    with pytest.raises(Refusal, match=r"cannot read .*absent\.mlir: No such file"):
        reading.read(tmp_path / "absent.mlir")


def test_a_syntax_error_shows_its_line():
    assert refusal(KERNEL.replace("gpu.barrier", "gpu.barier")) == (
        "in.mlir:5:7: error: unknown op 'gpu.barier'\n      gpu.barier\n      ^"
    )


def test_a_file_cut_off_anywhere_is_refused():
    for length in range(1, len(KERNEL.rstrip()), 5):
        message = refusal(KERNEL[:length])
        assert message.startswith("in.mlir:")
        assert len(message.splitlines()) <= 3
    assert refusal(KERNEL[:-3]).startswith("in.mlir:8:4: error: unexpected end of file")


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("%0 = arith.addi %x, %y : i32\nreturn", "2:21: error: %y is not defined"),
        ("%0 = arith.constant 300 : i8\nreturn", "2:1: error: Integer value 300 is out of range"),
        ("%0 = arith.trunci %x : i32 to i64\nreturn", "2:6: error: 'arith.trunci' Destination"),
        ("return %x : i32", "2:1: error: 'func.return' Expected arguments"),
        ("cf.br ^next\n^next:", "1:1: error: 'func.func' has an empty block"),
        ("scf.execute_region {\n^top:\ncf.br ^top\n}\nreturn", "a branch to its entry block"),
        (
            "%m = memref.alloc() : memref<2xi32>\n%0 = memref.load %m[] : memref<2xi32>\nreturn",
            "3:6: error: 'memref.load' expected an index for each dimension",
        ),
        ('"gpu.launch"() ({}) : () -> ()\nreturn', "2:1: error: 'gpu.launch' "),
        ("return {a = " + "[" * 5000 + "}", "error: this is nested too deeply"),
    ],
    ids=range(9),
)
def test_a_fault_is_named_in_a_few_short_lines(body, expected):
    lines = refusal(function(body)).splitlines()
    assert expected in lines[0]
    assert len(lines) <= 3
    assert max(map(len, lines)) < 400


@pytest.mark.parametrize(
    ("body", "line"),
    [
        ("%a = arith.addi %late, %x : i32\n%late = arith.addi %x, %x : i32\nreturn", 2),
        ("%late = arith.addi %late, %x : i32\nreturn", 2),
        (
            "%late = scf.execute_region -> i32 {\nscf.yield %late : i32\n}\nreturn",
            3,
        ),
        (
            "%a = arith.addi %late, %x : i32\nscf.if %p {\n%late = arith.addi %x, %x : i32\n}\n"
            "return",
            2,
        ),
        (
            "cf.cond_br %p, ^then, ^end\n^then:\n%late = arith.addi %x, %x : i32\ncf.br ^end\n"
            "^end:\n%a = arith.addi %late, %x : i32\nreturn",
            7,
        ),
    ],
    ids=["later", "itself", "own-region", "inner-region", "one-branch"],
)
def test_a_use_that_its_definition_does_not_dominate(body, line):
    message = refusal(function(body))
    assert message.startswith(f"in.mlir:{line}:")
    assert "operand #0 (%late) is not dominated by its definition" in message


def test_dominance_follows_branches_and_not_the_order_of_the_text():
    body = """
      cf.br ^define
    ^use:
      %a = arith.addi %late, %x : i32
      return
    ^define:
      %late = arith.addi %x, %x : i32
      cf.br ^use
    ^unreachable:
      %b = arith.addi %a, %b : i32
      return"""
    assert printed(reading.parse(function(body))).count("arith.addi") == 3


def test_nesting_is_read_up_to_the_limit():
    def nested(depth):
        return function("scf.if %p {\n" * (depth - 1) + "}\n" * (depth - 1) + "return")

    assert printed(reading.parse(nested(MAX_NESTING))).count("scf.if") == 99
    message = refusal(nested(MAX_NESTING + 1))
    assert message.startswith("in.mlir:101:11: error: regions are nested more than 100 deep")
