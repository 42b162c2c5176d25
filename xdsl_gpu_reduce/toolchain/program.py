"""From a module as the user wrote it to LLVM IR or assembly."""

from xdsl.dialects import arith
from xdsl.dialects.builtin import ArrayAttr, DenseArrayBase, IndexType, MemRefType, ModuleOp, i32
from xdsl.ir import Operation
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.utils.hints import isa

from xdsl_gpu_reduce.analysis.call_graph import CallGraph
from xdsl_gpu_reduce.dialects import gpu, rocdl
from xdsl_gpu_reduce.errors import Refusal
from xdsl_gpu_reduce.ir.structure import is_kernel
from xdsl_gpu_reduce.passes import lower
from xdsl_gpu_reduce.targets import resolve_target
from xdsl_gpu_reduce.targets.chips import DEFAULT_CHIP
from xdsl_gpu_reduce.toolchain.assembly import to_assembly
from xdsl_gpu_reduce.toolchain.generic_form import generic_form
from xdsl_gpu_reduce.toolchain.llvm_ir import to_llvm_ir
from xdsl_gpu_reduce.toolchain.processors import real_chip


def compile_module(
    module: ModuleOp,
    chip: str | None = None,
    subgroup_size: int | None = None,
    *,
    block: tuple[int, int, int] | None = None,
    only: str | None = None,
    assume_full_subgroups: bool = False,
    bare_pointers: bool = False,
    emit_llvm: bool = False,
) -> str:
    """Lowers a copy of `module`, and returns one file of PTX or AMDGCN with all its kernels.

    `block` is the shape that every kernel will be launched with. `only` names one `gpu.module`.
    """
    module = _extract(module, only)
    chip, subgroup_size = _common_target(module, chip, subgroup_size)
    if block:
        _fix_block_shape(module, block)
    if bare_pointers:
        _refuse_dynamic_arguments(module)
    lower(module, chip, subgroup_size, assume_full_subgroups)
    ir = to_llvm_ir(generic_form(module), chip, bare_pointers=bare_pointers)
    return ir if emit_llvm else to_assembly(ir, chip, subgroup_size)


def _extract(module: ModuleOp, name: str | None) -> ModuleOp:
    if name is None:
        return module.clone()
    named = {op.sym_name.data: op for op in module.walk() if isinstance(op, gpu.ModuleOp)}
    if name not in named:
        raise Refusal(f"no gpu.module is named '{name}'; the file has {', '.join(named) or 'none'}")
    return ModuleOp([named[name].clone()])


def _common_target(
    module: ModuleOp, chip: str | None, subgroup_size: int | None
) -> tuple[str, int | None]:
    """The chip's name, with the settings of a target id, and the subgroup size."""
    if chip is not None:
        real_chip(chip)
    targets: dict[tuple[str, int | None], Operation] = {}
    for op in module.walk():
        if op.name == "gpu.module" and op.parent_op() is not module:
            raise Refusal("is in a nested module; move it to the top level", op)
        if op.name in ("gpu.module", "gpu.launch"):
            target = resolve_target(op, chip, subgroup_size, DEFAULT_CHIP)
            name = chip or _target_id(op) or target.chip.name
            targets.setdefault((name, target.subgroup_size), op)
    if len(targets) > 1:
        first, second, *_ = (f"{name} with {lanes} lanes" for name, lanes in targets)
        message = f"is for {second}, and earlier code for {first}; compile one module at a time"
        raise Refusal(message, list(targets.values())[1])
    return next(iter(targets), (chip or DEFAULT_CHIP.name, subgroup_size))


def _target_id(op: Operation) -> str | None:
    targets = op.get_attr_or_prop("targets")
    declared = targets.data if isa(targets, ArrayAttr) else ()
    return next((t.chip for t in declared if isinstance(t, rocdl.TargetAttr)), None)


def _fix_block_shape(module: ModuleOp, block: tuple[int, int, int]) -> None:
    calls = CallGraph(module)
    for kernel in list(filter(is_kernel, module.walk())):
        known = calls.shape(kernel).dims
        if any(size not in (None, asked) for size, asked in zip(known, block, strict=True)):
            has, asked = (",".join(str(size or "?") for size in shape) for shape in (known, block))
            raise Refusal(f"has blocks of {has}, not {asked}", kernel)
        if isinstance(kernel, gpu.LaunchOp):
            sizes = [arith.ConstantOp.from_int_and_width(size, IndexType()) for size in block]
            Rewriter.insert_op(sizes, InsertPoint.before(kernel))
            for axis, size in enumerate(sizes):
                # The block sizes follow the async dependencies and the three grid sizes.
                kernel.operands[len(kernel.asyncDependencies) + 3 + axis] = size.result
        else:
            kernel.properties["known_block_size"] = DenseArrayBase.from_list(i32, block)


def _refuse_dynamic_arguments(module: ModuleOp) -> None:
    for kernel in module.walk():
        for type_ in kernel.function_type.inputs if isinstance(kernel, gpu.FuncOp) else ():
            if isa(type_, MemRefType) and not type_.has_static_shape():
                raise Refusal(f"takes {type_}, which needs a descriptor, not a pointer", kernel)
