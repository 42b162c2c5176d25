"""From MLIR with no reductions left to one LLVM module."""

import re
from collections import Counter

from xdsl_gpu_reduce.errors import Refusal
from xdsl_gpu_reduce.targets.chips import MAX_BLOCK_SIZE, Chip, Feature, Vendor
from xdsl_gpu_reduce.toolchain.processors import TRIPLES, chipset, real_chip
from xdsl_gpu_reduce.tools import ToolError, run_tool

_STRING = r'"(?:[^"\\]|\\.)*"'
_SYMBOL = rf"@(?:{_STRING}|[\w$.]+)"
_GPU_MODULE = re.compile(rf"^  gpu\.module ({_SYMBOL})[^\n]*\{{\n(.*?)^  \}}", re.S | re.M)
_DECLARATION = re.compile(rf"^    llvm\.func [^@\n]*({_SYMBOL})(?!.*\{{$).*\n", re.M)
_TOP_LEVEL_SYMBOL = re.compile(rf"^    llvm\.[^@\n]*({_SYMBOL})", re.M)
_FOREIGN_OP = re.compile(
    r'^ +(?:%[^=\n]*= )?"?(?!llvm\.|nvvm\.|rocdl\.)([a-z_]+\.[\w.]+).* loc\((.*)\)$', re.M
)


def to_llvm_ir(mlir: str, chip: str, *, bare_pointers: bool = False) -> str:
    """Outlines each `gpu.launch`, and translates every `gpu.module`, as one LLVM module.

    Host code is dropped. With `bare_pointers` a memref argument is a pointer, not a descriptor.
    """
    known = real_chip(chip)
    pipeline = _pipeline(known, bare_pointers, has_remainder="arith.remf" in mlir)
    converted = run_tool(
        "mlir-opt",
        f"--pass-pipeline={pipeline}",
        "--mlir-print-local-scope",
        "--mlir-print-debuginfo",
        stdin=mlir,
    )
    # For NVIDIA each device function gets a C wrapper. Made internal, it is optimised away.
    converted = re.sub(
        r"(?<=llvm\.func)(?= @_mlir_ciface_.*\{$)", " internal", converted, flags=re.M
    )
    # mlir-translate skips a gpu.module, so their bodies become the top-level module.
    body = _merge(_GPU_MODULE.findall(converted))
    _refuse_leftovers(body, known)
    if known.vendor is Vendor.AMD:
        body = _with_private_allocas(body)
    else:
        _refuse_names_outside_ptx(body)
    # Without this layout, accesses to i64 would claim only 4 bytes of alignment.
    header = f'llvm.target_triple = "{TRIPLES[known.vendor]}", llvm.data_layout = "e-i64:64"'
    ir = run_tool(
        "mlir-translate", "--mlir-to-llvmir", stdin=f"module attributes {{{header}}} {{\n{body}}}"
    )
    return _correct_attributes(without_data_layout(ir))


def without_data_layout(ir: str) -> str:
    """LLVM then takes the layout from the triple."""
    return re.sub(r"^target datalayout = .*\n", "", ir, count=1, flags=re.M)


def _pipeline(chip: Chip, bare_pointers: bool, has_remainder: bool) -> str:
    options = f"use-bare-ptr-memref-call-conv={int(bare_pointers)}"
    # The gpu conversions would make scalar library calls of arith's minimum and maximum, so arith
    # goes first. But they reject LLVM's `frem`: a remainder has to be their library call.
    early_arith = [] if has_remainder else ["convert-arith-to-llvm"]
    if chip.vendor is Vendor.NVIDIA:
        redux = f"has-redux={int(chip.has(Feature.REDUX))}"
        gpu = [f"convert-gpu-to-nvvm{{{options} {redux}}}", "convert-nvvm-to-llvm"]
    else:
        gpu = [f"convert-gpu-to-rocdl{{{options} chipset={chipset(chip)}}}"]
    device = [
        "expand-strided-metadata",
        "lower-affine",
        "convert-scf-to-cf",
        *early_arith,
        *gpu,
        "convert-math-to-llvm",
        "convert-vector-to-llvm",
        "convert-arith-to-llvm",
        "convert-index-to-llvm",
        "convert-ub-to-llvm",
        "canonicalize",
        "cse",
        "reconcile-unrealized-casts",
    ]
    outline = "gpu-launch-sink-index-computations,gpu-kernel-outlining"
    return f"builtin.module({outline},gpu.module({','.join(device)}))"


def _merge(modules: list[tuple[str, str]]) -> str:
    """Joins the bodies of modules. A name that several define gets its module's as a prefix."""
    if not modules:
        raise Refusal("nothing to compile: the top level has no gpu.module and no gpu.launch")
    declarations = {d[1]: d[0] for _, body in modules for d in _DECLARATION.finditer(body)}
    bodies = [(module, _DECLARATION.sub("", body)) for module, body in modules]
    owners = Counter(name for _, body in bodies for name in _TOP_LEVEL_SYMBOL.findall(body))
    parts = [line for name, line in declarations.items() if name not in owners]
    for module, body in bodies:
        shared = [name for name in _TOP_LEVEL_SYMBOL.findall(body) if owners[name] > 1]
        parts.append(_prefix(module, shared, body) if shared else body)
    return "".join(parts)


def _prefix(module: str, names: list[str], body: str) -> str:
    renamed = {name: '@"{}_{}"'.format(module.strip('@"'), name.strip('@"')) for name in names}
    return re.sub(f"{_SYMBOL}|{_STRING}", lambda word: renamed.get(word[0], word[0]), body)


def _refuse_leftovers(body: str, chip: Chip) -> None:
    """mlir-opt leaves silently what it cannot convert."""
    # A cast is only the symptom of another op.
    if op := min(_FOREIGN_OP.finditer(body), key=lambda op: "builtin." in op[1], default=None):
        position = re.search(r'"([^"]*)"(:\d+:\d+)', op[2])
        where = f" at {position[1]}{position[2]}" if position else ""
        raise ToolError(f"MLIR cannot take '{op[1]}'{where} to LLVM for {chip.name}")


def _refuse_names_outside_ptx(body: str) -> None:
    """LLVM would print a name such as `@a.b` as it is, which ptxas then rejects."""
    for symbol in re.findall(rf"^    llvm\.(?:func|mlir\.global external) ({_SYMBOL})", body, re.M):
        if not re.fullmatch(r"[A-Za-z][\w$]*|[_$][\w$]+", symbol.strip('@"'), re.ASCII):
            raise Refusal(f"PTX cannot spell the name {symbol}; use letters, digits, _ and $")


def _with_private_allocas(body: str) -> str:
    """AMD's stack is address space 5. `memref.alloca` and `memref.dim` ask for space 0."""
    return re.sub(
        r"%(\w+) = (llvm\.alloca .* -> !llvm\.ptr) loc.*",
        r"%stack\1 = \2<5>\n%\1 = llvm.addrspacecast %stack\1 : !llvm.ptr<5> to !llvm.ptr",
        body,
    )


def _correct_attributes(ir: str) -> str:
    # For AMD, MLIR declares at most 256 threads unless the kernel states its size.
    limit = '"amdgpu-flat-work-group-size"="1,{}"'
    ir = ir.replace(limit.format(256), limit.format(MAX_BLOCK_SIZE))
    # LLVM may move or duplicate the calls of a function unless it is convergent.
    return re.sub(
        r"^(define (?!.*_kernel void @).*\))((?: #\d+)?(?: !\w+ !\d+)* \{)$",
        r"\1 convergent\2",
        ir,
        flags=re.M,
    )
