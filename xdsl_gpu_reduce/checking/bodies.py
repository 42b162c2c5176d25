"""Tests the promise that a reduction's region body is associative."""

import numpy as np

from xdsl_gpu_reduce.simulator.execution.decoder import Decoder
from xdsl_gpu_reduce.simulator.machine.faults import Fault, Limits
from xdsl_gpu_reduce.simulator.machine.state import Machine, Session
from xdsl_gpu_reduce.simulator.ops.lanes.reductions import decode_combiner
from xdsl_gpu_reduce.simulator.values.elements import element_of
from xdsl_gpu_reduce.simulator.values.tracking import Reduction
from xdsl_gpu_reduce.simulator.values.value import Value

_TRIPLES = 1 << 13


def is_associative(reduction: Reduction, decoder: Decoder, limits: Limits) -> bool:
    """On random triples of the operands that it got, and of partial results made from them."""
    op, bits = reduction.op, reduction.operand.bits
    if not op.regions or not op.regions[0].blocks:
        return True
    combine, element = decode_combiner(op, decoder), element_of(op.results[0].type)
    m = Machine(Session(limits), decoder.subgroup_size, (_TRIPLES, 1, 1))
    bits, group = np.broadcast_arrays(bits, reduction.group)
    pool, random = np.unique(bits[group >= 0]), np.random.default_rng(0)
    for _ in range(bits.shape[1].bit_length()):
        a, b, c = (Value(random.choice(pool, (1, _TRIPLES, 1))) for _ in range(3))
        try:
            with np.errstate(all="ignore"):
                [left] = combine(m, [*combine(m, [a, b]), c])
                [right] = combine(m, [a, *combine(m, [b, c])])
        except Fault:
            return False
        if not element.same(left.bits, right.bits).all():
            return False
        pool = np.unique(np.concatenate((pool, left.bits.ravel()[: len(pool)])))
    return True
