"""Lowers a module's `gpu.all_reduce` ops: brings all threads to each, fuses, plans, then emits."""

from dataclasses import dataclass
from functools import partial

from xdsl.ir import Block, Operation

from xdsl_gpu_reduce.analysis.call_graph import CallGraph
from xdsl_gpu_reduce.dialects import gpu
from xdsl_gpu_reduce.errors import Refusal
from xdsl_gpu_reduce.ir.structure import block_of, function_of, is_kernel, may_repeat
from xdsl_gpu_reduce.lowering.emit.buffers import KernelBuffer, ModuleBuffer
from xdsl_gpu_reduce.lowering.emit.bundles import Bundle, Results, bundle, replace_results
from xdsl_gpu_reduce.lowering.emit.subgroup import reduce_lanes
from xdsl_gpu_reduce.lowering.emit.workgroup import lower_by_exchange
from xdsl_gpu_reduce.lowering.grouping import grouped
from xdsl_gpu_reduce.lowering.plan.exchange import Exchange, best_exchange
from xdsl_gpu_reduce.lowering.plan.subgroup import SubgroupPlan, cluster_in, plan_subgroup
from xdsl_gpu_reduce.lowering.prepare.divergence import gather_workgroups
from xdsl_gpu_reduce.lowering.prepare.fusion import fuse
from xdsl_gpu_reduce.lowering.program import Program, Rewrite


@dataclass(frozen=True)
class _Site:
    """Independent reductions that share a barrier, or in a small block need none."""

    ops: list[gpu.AllReduceOp]
    block: Block
    function: Operation
    bundles: list[Bundle[Exchange]]
    in_subgroup: list[Bundle[SubgroupPlan]]

    @property
    def words(self) -> int:
        return sum(each.plan.words for each in self.bundles)


def prepare_all_reduces(program: Program) -> Rewrite:
    gather_workgroups(program)
    blocks = grouped(program.matched(gpu.AllReduceOp), block_of)
    fusions = {block: fuse(block, ops) for block, ops in blocks.items()}
    sites = [_plan(program, ops) for f in fusions.values() for ops in f.rounds]

    def rewrite() -> None:
        for block, fusion in fusions.items():  # First: an order lists only the ops that it saw.
            fusion.reorder(block)
        buffers = _allocate(program, [site for site in sites if site.bundles])
        for site in sites:
            backend, threads = program.backend(site.function), program.threads(site.ops[0])
            results: Results = {}
            with backend.site(threads, site.ops[0]):
                if site.bundles:
                    slot = buffers[site.function].next(backend, threads.emit)
                    results = lower_by_exchange(backend, threads, site.bundles, slot)
                for each in site.in_subgroup:
                    results |= reduce_lanes(backend, threads, each)
                replace_results(threads.emit, results)

    return rewrite


def _plan(program: Program, ops: list[gpu.AllReduceOp]) -> _Site:
    op, backend, shape = ops[0], program.backend(ops[0]), program.threads(ops[0]).shape
    lanes, chip = backend.target.lanes, backend.target.chip
    if shape.size and shape.size <= backend.largest_group:
        plan = partial(plan_subgroup, backend, shape, cluster_in(shape, lanes, lanes - 1), False)
        return _Site(ops, block_of(op), function_of(op), [], bundle(ops, backend, plan))
    bundles = bundle(ops, backend, partial(best_exchange, backend, shape))
    site = _Site(ops, block_of(op), function_of(op), bundles, [])
    if (kib := 2 * 4 * site.words // 1024) > chip.workgroup_kib:
        raise Refusal(
            f"of {op.results[0].type} needs {kib} KiB of workgroup memory, and {chip.name} has "
            f"{chip.workgroup_kib}; use a narrower type",
            op,
        )
    return site


def _allocate(program: Program, sites: list[_Site]) -> dict[Operation, KernelBuffer | ModuleBuffer]:
    buffers: dict[Operation, KernelBuffer | ModuleBuffer] = {}
    in_kernels = (site for site in sites if isinstance(site.function, gpu.KernelOp))
    for kernel, own in grouped(in_kernels, lambda site: site.function).items():
        assert isinstance(kernel, gpu.KernelOp)
        block, emit = own[0].block, program.threads(own[0].ops[0]).emit
        # An odd number of exchanges in a loop would come back to the half that it just read.
        is_fixed = all(s.block is block for s in own) and not (len(own) % 2 and may_repeat(block))
        words = max(site.words for site in own)
        buffers[kernel] = KernelBuffer(emit, kernel, words, len(own) if is_fixed else None)
    in_functions = (site for site in sites if site.function not in buffers)
    for symbols, own in grouped(in_functions, lambda site: block_of(site.function)).items():
        reused = len(own) > 1 or not _runs_once(program.graph, own[0].ops[0])
        shared = ModuleBuffer(symbols, max(site.words for site in own), reused, program.rewriter)
        buffers.update((site.function, shared) for site in own)
    return buffers


def _runs_once(graph: CallGraph, op: Operation) -> bool:
    """Whether no launch can run `op` twice."""
    function = function_of(op)
    if may_repeat(block_of(op)):
        return False
    if is_kernel(function):
        return True
    callers = [function_of(call) for call in graph.calls(function)]
    is_direct = all(map(is_kernel, callers)) and len(set(callers)) == len(callers) > 0
    return is_direct and all(_runs_once(graph, call) for call in graph.calls(function))
