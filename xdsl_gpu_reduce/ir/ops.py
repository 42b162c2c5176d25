"""Which ops compute a value from their operands and do nothing else.

Ops are told by name. xDSL's traits would not do: MLIR calls shuffles pure, and xDSL
leaves the trait off many ops that are.
"""

from xdsl.dialects.builtin import IntegerAttr
from xdsl.ir import Operation, OpResult, SSAValue

LOADS = ("memref.load", "affine.load", "vector.load", "affine.vector_load", "vector.transfer_read")
_PURE_DIALECTS = ("arith.", "math.", "index.")
_PURE_OPS = frozenset(
    f"{dialect}.{name}"
    for dialect, names in {
        "affine": "apply min max",
        "builtin": "unrealized_conversion_cast",
        "gpu": "thread_id block_id global_id block_dim grid_dim lane_id subgroup_id "
        "subgroup_size num_subgroups dynamic_shared_memory",
        "memref": "cast subview view reinterpret_cast collapse_shape expand_shape dim rank "
        "memory_space_cast get_global extract_strided_metadata",
        "ub": "poison",
        "vector": "extract insert broadcast bitcast shuffle shape_cast from_elements to_elements "
        "extract_strided_slice insert_strided_slice fma reduction",
    }.items()
    for name in names.split()
)
_SIZES = ("gpu.block_dim", "gpu.grid_dim", "gpu.subgroup_size", "gpu.num_subgroups")
_DIVISIONS = ("divui", "divsi", "remui", "remsi", "divu", "divs", "remu", "rems")


def is_pure(op: Operation) -> bool:
    return op.name in _PURE_OPS or op.name.startswith(_PURE_DIALECTS)


def is_speculatable(op: Operation) -> bool:
    """Whether `op` is harmless to run on any operands, in threads that would have skipped it."""
    if op.name.endswith(_DIVISIONS) and is_pure(op):
        divisor = op.operands[1]
        is_size = isinstance(divisor, OpResult) and divisor.op.name in _SIZES
        return is_size or (constant_int(divisor) or 0) > 0
    return is_pure(op)


def constant_int(value: SSAValue) -> int | None:
    if isinstance(value, OpResult) and value.op.name in ("arith.constant", "index.constant"):
        attribute = value.op.get_attr_or_prop("value")
        if isinstance(attribute, IntegerAttr):
            return attribute.value.data
    return None
