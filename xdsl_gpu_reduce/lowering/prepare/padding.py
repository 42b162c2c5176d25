"""Makes a reduction that all threads run out of one that only the active ones would have."""

from xdsl.ir import Attribute, Block, Region, SSAValue

from xdsl_gpu_reduce.dialects import gpu
from xdsl_gpu_reduce.ir.types import element_bits, integer
from xdsl_gpu_reduce.lowering.emit.combiner import Combiner
from xdsl_gpu_reduce.lowering.emit.emitter import Emitter, Values
from xdsl_gpu_reduce.lowering.emit.integers import Int


def pad(emit: Emitter, op: gpu.ReduceOp, active: SSAValue) -> Values:
    """Replaces `op` by a `uniform` one to which inactive threads contribute nothing.

    Their operands may be poison. Returns the values that took the place of its results.
    """
    combine, value = Combiner.of(op), op.operands[0]
    with emit.before(op):
        if kind := combine.kind:
            identity = emit.constant(kind.identity(value.type), value.type)
            padded = emit.select(active, value, identity)
            result = emit.insert(
                gpu.AllReduceOp(padded, gpu.ReductionKind(kind.spelling), uniform=True)
            )[0]
        else:
            tagged = _tag(emit, value)
            padded = emit.select(active, tagged, emit.constant(0, tagged.type))
            body = _skipping_untagged(emit, combine, value.type, tagged.type)
            total = emit.insert(gpu.AllReduceOp(padded, body, uniform=True))[0]
            result = _untag(emit, total, value.type)
    emit.replace(op, [result])
    return [result]


# A body has no identity, so we give it one: values get one more bit, which says "present".


def _tag(emit: Emitter, value: SSAValue) -> SSAValue:
    bits = element_bits(value.type)
    wide = Int(emit, value).cast("bitcast", integer(bits)).cast("extui", integer(bits + 1))
    return (wide | 1 << bits).value


def _untag(emit: Emitter, value: SSAValue, type: Attribute) -> SSAValue:
    return Int(emit, value).cast("trunci", integer(element_bits(type))).cast("bitcast", type).value


def _skipping_untagged(
    outer: Emitter, combine: Combiner, type: Attribute, tagged: Attribute
) -> Region:
    block = Block(arg_types=[tagged, tagged])
    emit, (left, right) = Emitter(block, outer.rewriter), block.args
    has_left, has_right = (Int(emit, side).compare("slt", 0) for side in block.args)
    has_both = emit.select(has_left, has_right, has_left)
    either = emit.select(has_left, left, right)

    def both() -> Values:
        return [_tag(emit, combine(emit, _untag(emit, left, type), _untag(emit, right, type)))]

    if combine.is_speculatable:
        result = emit.select(has_both, both()[0], either)
    else:
        result = emit.branch(has_both, both, lambda: [either])[0]
    emit.insert(gpu.YieldOp([result]))
    return Region(block)
