"""Makes a reduction that all threads run out of one that only the active ones would have.

Inactive threads bring the identity. A body has none, so we give it one: its values gain a flag
that says "present", and the new body passes over absent ones.
"""

from xdsl.dialects.builtin import UnitAttr, i1
from xdsl.ir import Block, Region, SSAValue

from xdsl_gpu_reduce.dialects import collective, gpu
from xdsl_gpu_reduce.lowering.emit.combiner import Combiner, Maybe
from xdsl_gpu_reduce.lowering.emit.emitter import Emitter, Item, Values


def pad(emit: Emitter, op: gpu.ReduceOp, active: SSAValue) -> Values:
    """Replaces `op` by a `uniform` one to which inactive threads contribute nothing.

    Their operands may be poison. Returns the values that took the place of its results.
    """
    combine = Combiner.of(op)

    def padded(values: Values) -> Item:
        if not values or combine.kind:
            return tuple(values) and combine.padded(emit, Maybe(tuple(values), active)).item
        zeros = tuple(emit.constant(0, value.type) for value in values)
        return *emit.select_item(active, tuple(values), zeros), active

    with emit.before(op):
        inputs, starts = padded(op.inputs), padded(op.starts)
        if combine.kind:
            new = op.clone()
            new.operands, new.uniform = (*inputs, *starts), UnitAttr()
        elif isinstance(op, collective.ScanOp):
            body = _skipping_absent(emit, combine, inputs)
            new = collective.ScanOp("workgroup", inputs, body, exclusive=starts, uniform=True)
        else:
            body, commutative = _skipping_absent(emit, combine, inputs), op.is_commutative
            new = collective.ReduceOp(
                "workgroup", inputs, body, commutative=commutative, uniform=True
            )
        results = emit.insert(new)[: len(op.results)]
    emit.replace(op, results)
    return results


def _skipping_absent(outer: Emitter, combine: Combiner, like: Item) -> Region:
    block = Block(arg_types=[value.type for value in like] * 2)
    emit, sides = Emitter(block, outer.rewriter), (block.args[: len(like)], block.args[len(like) :])
    item, present = combine.join(emit, *(Maybe(tuple(side[:-1]), side[-1]) for side in sides))
    emit.insert(gpu.YieldOp([*item, present or emit.constant(1, i1)]))
    return Region(block)
