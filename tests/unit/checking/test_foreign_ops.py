"""`check` on masks, pointers, complex numbers and small floats: right is right, wrong is wrong."""

import pytest

from xdsl_gpu_reduce import Verdict, check, lower, parse
from xdsl_gpu_reduce.ir.printing import to_text

pytestmark = pytest.mark.needs_mlir

ROW = "memref<100xi32>"
LOAD = f"%x = memref.load %in[%t] : {ROW}"
STORE = f"memref.store %r, %out[%t] : {ROW}"
START = "%c4 = arith.constant 4 : index\n %at = arith.muli %t, %c4 : index"
POINTER = "llvm.getelementptr %{}[%i] : (!llvm.ptr, i32) -> !llvm.ptr, i32"
COMPLEX, FP8 = "memref<32xcomplex<f32>>", "memref<32xf8E4M3FNUZ>"


def kernel(before, after=STORE, buffers=ROW, type="i32"):
    return f"""gpu.module @m {{
      llvm.mlir.global internal @total(0 : i32) {{addr_space = 1 : i32}} : i32
      gpu.func @k(%in: {buffers}, %out: {buffers}) kernel
          attributes {{known_block_size = array<i32: 32, 1, 1>}} {{
        %t = gpu.thread_id x
        %i = arith.index_cast %t : index to i32
        %zero = arith.constant 0 : i32
        %rare = arith.constant 2147483647 : i32
        {before}
        %r = gpu.all_reduce add %x uniform {{}} : ({type}) -> {type}
        {after}
        gpu.return
      }}
    }}"""


# A kernel, whether its lowering can be proved, and a change that makes the lowering wrong.
CASES = {
    "padding": (
        kernel(f"""{START}
          %v = vector.transfer_read %in[%at], %zero : {ROW}, vector<4xi32>
          %x = vector.reduction <maxsi>, %v : vector<4xi32> into i32"""),
        True,
        ("vector.reduction <maxsi>", "vector.reduction <maxui>"),
    ),
    "a mask that depends on an input": (
        kernel(
            LOAD,
            f"""%m = arith.cmpi ne, %x, %rare : i32
          %ms = vector.broadcast %m : i1 to vector<1xi1>
          %rs = vector.broadcast %r : i32 to vector<1xi32>
          vector.maskedstore %out[%t], %ms, %rs : {ROW}, vector<1xi1>, vector<1xi32>""",
        ),
        False,
        ("arith.cmpi ne, %x, %rare", "arith.cmpi sle, %x, %rare"),
    ),
    "pointers": (
        kernel(
            f"%p = {POINTER.format('in')}\n %x = llvm.load %p : !llvm.ptr -> i32",
            f"""%q = {POINTER.format("out")}
          %s = arith.addi %r, %x : i32
          llvm.store %s, %q : i32, !llvm.ptr""",
            "!llvm.ptr",
        ),
        True,
        ("arith.addi %r, %x", "arith.addi %r, %x overflow<nsw>"),
    ),
    "a pointer in memory": (
        kernel(
            f"""%one = arith.constant 1 : i32
          %slot = llvm.alloca %one x !llvm.ptr : (i32) -> !llvm.ptr
          llvm.store %in, %slot : !llvm.ptr, !llvm.ptr
          %again = llvm.load %slot : !llvm.ptr -> !llvm.ptr
          %p = {POINTER.format("again")}
          %x = llvm.load %p : !llvm.ptr -> i32""",
            f"%q = {POINTER.format('out')}\n llvm.store %r, %q : i32, !llvm.ptr",
            "!llvm.ptr",
        ),
        True,
        ("llvm.store %in, %slot", "llvm.store %out, %slot"),
    ),
    "a pointer as a result": (
        kernel(
            "%x = llvm.load %in : !llvm.ptr -> i32",
            f"""%q = {POINTER.format("out")}
          %far = llvm.getelementptr %out[32] : (!llvm.ptr) -> !llvm.ptr, i32
          llvm.store %r, %q : i32, !llvm.ptr
          llvm.store %in, %far : !llvm.ptr, !llvm.ptr""",
            "!llvm.ptr",
        ),
        True,
        ("llvm.store %in, %far", "llvm.store %out, %far"),
    ),
    "complex": (
        kernel(
            f"%z = memref.load %in[%t] : {COMPLEX}\n %x = complex.im %z : complex<f32>",
            f"""%w = complex.create %r, %x : complex<f32>
          memref.store %w, %out[%t] : {COMPLEX}""",
            COMPLEX,
            "f32",
        ),
        True,
        ("complex.im", "complex.re"),
    ),
    "fp8": (
        kernel(
            f"%b = memref.load %in[%t] : {FP8}\n %x = arith.extf %b : f8E4M3FNUZ to f32",
            f"""%n = arith.maxnumf %r, %x : f32
          %s = arith.truncf %n : f32 to f8E4M3FNUZ
          memref.store %s, %out[%t] : {FP8}""",
            FP8,
            "f32",
        ),
        True,
        ("arith.maxnumf %r, %x", "arith.minnumf %r, %x"),
    ),
}


def lowered(text):
    lower(module := parse(text))
    return parse(to_text(module))


@pytest.mark.parametrize("name", CASES)
def test_verdicts(name):
    text, is_provable, (old, new) = CASES[name]
    right = check(parse(text))
    assert (right.verdict, right.proved) == (Verdict.RIGHT, is_provable), right
    assert old in text
    wrong = check(parse(text), lowered(text.replace(old, new)))
    assert wrong.verdict is Verdict.WRONG, wrong


def test_a_store_that_is_not_compared_leaves_no_verdict():
    store = """%g = llvm.mlir.addressof @total : !llvm.ptr<1>
        llvm.store %r, %g : i32, !llvm.ptr<1>"""
    assert check(parse(kernel(LOAD, f"{STORE}\n{store}"))).verdict is Verdict.UNDECIDED
