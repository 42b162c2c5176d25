"""Creates an op in a fraction of the time that xDSL's constructors take."""

# pyright: reportPrivateUsage=false

from collections.abc import Sequence

from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Attribute, Operation, OpResult, SSAValue, SSAValues, Use

from xdsl_gpu_reduce.overlay.patching import require

require(Operation, "_operands _operand_uses _successors _successor_uses regions")


def create(
    op_class: type[Operation],
    operands: Sequence[SSAValue],
    results: Sequence[Attribute],
    properties: dict[str, Attribute],
    location: LocationAttr,
) -> Operation:
    """An op with no regions or successors. It owns `properties`, which must hold any defaults."""
    op = object.__new__(op_class)
    op._operands = SSAValues(operands)
    op._operand_uses = uses = tuple([Use(op, index) for index in range(len(operands))])
    for operand, use in zip(operands, uses, strict=True):
        operand.add_use(use)
    op.results = SSAValues([OpResult(type, op, index) for index, type in enumerate(results)])
    op.properties, op.attributes, op.location = properties, {}, location
    return op
