"""The one table of what each op is. An op that is not listed may do anything.

Ops are told by name. xDSL's traits would not do: MLIR calls shuffles pure, and xDSL
leaves the trait off many ops that are.
"""

from enum import Flag, auto
from functools import cache

from xdsl.dialects.builtin import IntegerAttr
from xdsl.ir import Operation, OpResult, SSAValue


class Is(Flag):
    PURE = auto()
    """Computes a value from its operands and the thread's position, and does nothing else."""
    DIVISION = auto()
    SIZE = auto()
    """Gives a positive number."""
    LOAD = auto()
    CROSS_LANE = auto()
    """Depends on which other threads run it."""
    BARRIER = auto()
    FUNCTION = auto()
    SELECTION = auto()
    """Runs at most one of its regions, once, chosen by its operands."""
    COUNTED_LOOP = auto()


# What the ops are, their dialect, and their names. A row with no names is for the whole dialect.
_TABLE = (
    (Is.PURE, "arith", ""),
    (Is.PURE, "index", ""),
    (Is.PURE, "math", ""),
    (Is.DIVISION, "arith", "divui divsi remui remsi ceildivui ceildivsi floordivsi"),
    (Is.DIVISION, "index", "divu divs remu rems ceildivu ceildivs floordivs"),
    (Is.PURE, "affine", "apply min max"),
    (Is.PURE, "builtin", "unrealized_conversion_cast"),
    (Is.PURE, "gpu", "thread_id block_id global_id lane_id subgroup_id dynamic_shared_memory"),
    (Is.PURE | Is.SIZE, "gpu", "block_dim grid_dim subgroup_size num_subgroups"),
    (Is.PURE, "memref", "cast subview view reinterpret_cast collapse_shape expand_shape dim rank"),
    (Is.PURE, "memref", "memory_space_cast get_global extract_strided_metadata"),
    (Is.PURE, "ub", "poison"),
    (Is.PURE, "vector", "extract insert broadcast bitcast shuffle shape_cast fma reduction"),
    (Is.PURE, "vector", "from_elements to_elements extract_strided_slice insert_strided_slice"),
    (Is.LOAD, "affine", "load vector_load"),
    (Is.LOAD, "memref", "load"),
    (Is.LOAD, "vector", "load transfer_read"),
    (Is.CROSS_LANE, "amdgpu", ""),
    (Is.CROSS_LANE, "collective", ""),
    (Is.CROSS_LANE, "nvvm", ""),
    (Is.CROSS_LANE, "rocdl", ""),
    (Is.CROSS_LANE, "gpu", "barrier shuffle all_reduce subgroup_reduce"),
    (Is.BARRIER, "amdgpu", "lds_barrier"),
    (Is.BARRIER, "gpu", "barrier"),
    (Is.BARRIER, "nvvm", "barrier"),
    (Is.FUNCTION, "func", "func"),
    (Is.FUNCTION, "gpu", "func launch"),
    (Is.SELECTION, "affine", "if"),
    (Is.SELECTION, "memref", "alloca_scope"),
    (Is.SELECTION, "scf", "if index_switch execute_region"),
    (Is.COUNTED_LOOP, "affine", "for"),
    (Is.COUNTED_LOOP, "scf", "for"),
)


def op_is(op: Operation, wanted: Is) -> bool:
    """Whether `op` is any of `wanted`."""
    return _matches(op.name, wanted)


@cache
def _matches(full_name: str, wanted: Is) -> bool:
    dialect, _, name = full_name.partition(".")
    rows = (names for flags, owner, names in _TABLE if owner == dialect and flags & wanted)
    return any(not names or name in names.split() for names in rows)


def is_speculatable(op: Operation) -> bool:
    """Whether `op` is harmless to run on any operands, in threads that would have skipped it."""
    if op_is(op, Is.DIVISION):
        divisor = op.operands[1]
        is_size = isinstance(divisor, OpResult) and op_is(divisor.op, Is.SIZE)
        return is_size or (constant_int(divisor) or 0) > 0
    return op_is(op, Is.PURE)


def constant_int(value: SSAValue) -> int | None:
    if isinstance(value, OpResult) and value.op.name in ("arith.constant", "index.constant"):
        attribute = value.op.get_attr_or_prop("value")
        if isinstance(attribute, IntegerAttr):
            return attribute.value.data
    return None
