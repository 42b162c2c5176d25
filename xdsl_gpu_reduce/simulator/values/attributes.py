"""Reads an op's properties by the names that they have in MLIR 22's generic form."""

from typing import Any

import numpy as np
from xdsl.dialects.builtin import (
    ArrayAttr,
    BytesAttr,
    DenseIntOrFPElementsAttr,
    FloatAttr,
    IntegerAttr,
    StringAttr,
    UnitAttr,
)
from xdsl.ir import Attribute, Operation
from xdsl.utils.hints import isa

from xdsl_gpu_reduce.simulator.values.elements import (
    Array,
    Element,
    Unsupported,
    element_of,
    length_of,
)
from xdsl_gpu_reduce.simulator.values.value import Value


def number(op: Operation, name: str, default: int = 0) -> int:
    attribute = op.get_attr_or_prop(name)
    return attribute.value.data if isinstance(attribute, IntegerAttr) else default


def flag(op: Operation, name: str) -> bool:
    return isinstance(op.get_attr_or_prop(name), UnitAttr) or number(op, name) != 0


def numbers(op: Operation, name: str) -> list[int]:
    attribute: Any = op.get_attr_or_prop(name)
    if hasattr(attribute, "get_values"):
        return list(attribute.get_values())
    return [item.value.data for item in attribute] if hasattr(attribute, "__iter__") else []


def data(op: Operation, name: str) -> Any:
    """What an enum, a string or an affine map holds; None if the op lacks it."""
    return getattr(op.get_attr_or_prop(name), "data", None)


def keyword(op: Operation, name: str) -> str:
    return str(data(op, name))


# The properties that make a result poison, and the flags that `function` has for them.
_PROMISES = {
    "isExact": "exact",
    "isDisjoint": "disjoint",
    "nonNeg": "nneg",
    "is_zero_poison": "nonzero",
    "is_int_min_poison": "nmin",
}


def flags_of(op: Operation) -> frozenset[str]:
    """Those that can make a result poison, and those of fast-math."""
    bits = number(op, "overflowFlags")
    flags = [*map(str, data(op, "overflowFlags") or ["nsw"] * (bits & 1) + ["nuw"] * (bits >> 1))]
    flags += (_PROMISES[name] for name in _PROMISES if flag(op, name))
    for name in ("fastmath", "fastmathFlags"):
        flags += (each.value for each in data(op, name) or ())
    return frozenset(flags)


def is_kernel(op: Operation) -> bool:
    if op.name == "llvm.func" and "_kernelcc" in str(op.get_attr_or_prop("CConv")):
        return True
    if op.name == "func.func" and (entry := op.regions[0].first_block) and not entry.args:
        is_dispatch = any(inner.name == "hal.interface.binding.subspan" for inner in entry.ops)
        return is_dispatch or flag(op, "gpu.kernel")  # IREE does not mark its kernels.
    marks = ("gpu.kernel", "kernel", "nvvm.kernel", "rocdl.kernel")
    return op.name == "gpu.launch" or any(flag(op, mark) for mark in marks)


def constant_value(op: Operation) -> Value:
    type = op.results[0].type
    bits = constant_bits(op.get_attr_or_prop("value"), element_of(type))
    return Value(np.resize(bits, (1, 1, length_of(type))))


def constant_bits(attribute: Attribute | None, element: Element) -> Array:
    """The scalars of a constant, in one dimension."""
    if isinstance(attribute, IntegerAttr):
        return np.array([attribute.value.data & element.ones], element.dtype)
    if isinstance(attribute, FloatAttr):
        with np.errstate(all="ignore"):
            return np.array([attribute.value.data]).astype(element.floating).view(element.dtype)
    if isinstance(attribute, StringAttr | BytesAttr):
        text = attribute.data
        return np.frombuffer(text.encode() if isinstance(text, str) else text, np.uint8)
    if isa(attribute, ArrayAttr):  # The parts of a complex number.
        return np.concatenate([constant_bits(part, element) for part in attribute])
    if not isa(attribute, DenseIntOrFPElementsAttr):
        raise Unsupported(f"has the value {attribute}, which the simulator does not support")
    if element.floating is not None:
        return np.frombuffer(attribute.data.data, element.dtype)
    return element.wrap(np.array(attribute.get_values(), object))
