"""Lowers a module's `gpu.subgroup_reduce` ops: finds the lanes at each, fuses, then emits."""

from xdsl.ir import Block, Operation

from xdsl_gpu_reduce.analysis.functions import block_of, function_of
from xdsl_gpu_reduce.dialects import gpu
from xdsl_gpu_reduce.errors import Refusal, place
from xdsl_gpu_reduce.lowering.ballots import Ballots
from xdsl_gpu_reduce.lowering.bundles import Results, replace_results
from xdsl_gpu_reduce.lowering.fusion import fuse
from xdsl_gpu_reduce.lowering.grouping import grouped
from xdsl_gpu_reduce.lowering.inlining import inline_divergent_calls
from xdsl_gpu_reduce.lowering.integers import Int
from xdsl_gpu_reduce.lowering.members import Members
from xdsl_gpu_reduce.lowering.program import Program, Rewrite
from xdsl_gpu_reduce.lowering.subgroup import reduce_lanes
from xdsl_gpu_reduce.lowering.threads import Threads
from xdsl_gpu_reduce.targets.chips import Vendor


def prepare_subgroup_reduces(program: Program) -> Rewrite:
    def sees_callers(op: Operation) -> bool:
        """NVIDIA has to. AMD can do without, but MLIR would merge the calls of two branches."""
        vendor = program.threads(op).target.chip.vendor
        is_called = bool(program.graph.calls(function_of(op)))
        return vendor is Vendor.NVIDIA or (vendor is Vendor.AMD and is_called)

    inline_divergent_calls(program, lambda: [*filter(sees_callers, program.matched(gpu.ReduceOp))])
    ops = program.matched(gpu.SubgroupReduceOp)
    bits = {op: _cluster_bits(op, program.threads(op)) for op in ops}
    program.note_convergence()
    # A cluster of one lane is its own result, whoever else is there.
    divergent = [op for op in ops if bits[op] and not program.reach(op).converges]
    masks = _exact_masks(program, divergent)

    def rewrite() -> None:
        for block, own in grouped(ops, block_of).items():
            threads = program.threads(own[0])
            for independent in _rounds(threads, block, own):
                results: Results = {}
                with threads.emit.before(independent[0]):
                    for cluster, alike in grouped(independent, bits.__getitem__).items():
                        results |= reduce_lanes(threads, alike, cluster, masks.get(block))
                replace_results(threads.emit, results)

    return rewrite


def _rounds(
    threads: Threads, block: Block, ops: list[gpu.SubgroupReduceOp]
) -> list[list[gpu.SubgroupReduceOp]]:
    if threads.target.chip.vendor is Vendor.GENERIC:  # Plain butterflies have nothing to share.
        return [[op] for op in ops]
    fusion = fuse(block, ops)
    fusion.reorder(block)
    return fusion.rounds


def _cluster_bits(op: gpu.SubgroupReduceOp, threads: Threads) -> int:
    """The bits of the lane number that differ within one of `op`'s clusters."""
    known, lanes = threads.target.subgroup_size, threads.target.lanes
    if known is None and op.size is None and not threads.is_one_subgroup:
        raise Refusal("depends on the subgroup size; pass subgroup-size or chip", op)
    size = op.size or lanes
    if size * op.stride > lanes:
        advice = "use a smaller cluster" if known else "pass subgroup-size or chip if it is 64"
        raise Refusal(
            f"has cluster size {size} and stride {op.stride}, which span {size * op.stride} "
            f"lanes, more than the subgroup size {lanes}; {advice}",
            op,
        )
    return (size - 1) * op.stride


def _exact_masks(program: Program, divergent: list[gpu.SubgroupReduceOp]) -> dict[Block, Int]:
    masks: dict[Block, Int] = {}
    for function, ops in grouped(divergent, function_of).items():
        threads = program.threads(ops[0])
        match threads.target.chip.vendor:
            case Vendor.NVIDIA:
                members = Members(threads, program.convergence)
            case Vendor.AMD:
                members = Ballots(threads, program.convergence, function)
            case Vendor.GENERIC:
                raise _not_portable(ops[0], program.reach(ops[0]).causes)
        for block, (first, *_) in grouped(ops, block_of).items():
            masks[block] = members.at(first)
    return masks


def _not_portable(op: Operation, causes: tuple[Operation, ...]) -> Refusal:
    cause = f"the '{causes[0].name}' at {place(causes[0])}" if causes else "its function's callers"
    return Refusal(
        f"may be reached by only some lanes because of {cause}, and gpu.shuffle needs them all; "
        "pass a chip, or mark the op `uniform` if all lanes reach it",
        op,
    )
