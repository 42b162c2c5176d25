"""The one table of what each op is. An op that is not listed may do anything.

Ops are told by name. xDSL's traits would not do: MLIR calls shuffles pure, and xDSL
leaves the trait off many ops that are.
"""

import re
from enum import Flag, auto
from functools import cache

from xdsl.dialects.builtin import DenseArrayBase, IntegerAttr, IntegerType, MemRefType, StringAttr
from xdsl.ir import Operation, OpResult, SSAValue
from xdsl.utils.hints import isa


class Is(Flag):
    PURE = auto()
    """Computes a value from its operands and the thread's position, and does nothing else."""
    TOTAL = auto()
    """Without flags, gives no poison unless an operand is poison."""
    PARTIAL = auto()
    """Has undefined behaviour on some operands."""
    DIVISION = auto()
    SIZE = auto()
    """Gives a positive number."""
    THREAD_ID = auto()
    """Grows by one from a thread to the next along one axis."""
    PER_LANE = auto()
    """May differ between lanes, whatever its operands."""
    PER_SUBGROUP = auto()
    """May differ between subgroups, whatever its operands, but not within one."""
    LOAD = auto()
    EFFECT = auto()
    """Acts on memory, prints or aborts the kernel, and needs no other thread to do so."""
    ALLOCA = auto()
    CROSS_LANE = auto()
    """Depends on which other threads run it."""
    BARRIER = auto()
    PROMISE = auto()
    """All threads of the block must run it, or none. A vendor's barrier excuses those that exit."""
    FUNCTION = auto()
    CALL = auto()
    SELECTION = auto()
    """Runs at most one of its regions, once, chosen by its operands."""
    COUNTED_LOOP = auto()
    WHILE = auto()
    BRANCH = auto()
    """Its first operand picks a successor. Their arguments follow, in order."""
    EXIT = auto()
    """Leaves a region, and hands its operands to the op that owns it."""
    UNREACHABLE = auto()

    STRUCTURE = SELECTION | COUNTED_LOOP | WHILE


def _axes(*names: str) -> str:
    return " ".join(f"{name}.{axis}" for name in names for axis in "xyz")


_TOTAL, _PARTIAL, _DIVISION = Is.PURE | Is.TOTAL, Is.PURE | Is.PARTIAL, Is.PURE | Is.DIVISION
_BARRIER = Is.CROSS_LANE | Is.BARRIER
_ANYTHING = ~Is(0)
_SREG = "nvvm.read.ptx.sreg"

# What the ops are, their dialect, and their names. A row with no names is for the dialect's others.
_TABLE = (
    (Is.PURE, "arith", ""),
    (_TOTAL, "arith", "constant addi subi muli andi ori xori cmpi cmpf select extui extsi trunci"),
    (_TOTAL, "arith", "index_cast index_castui minsi minui maxsi maxui"),
    (_DIVISION, "arith", "divui divsi remui remsi ceildivui ceildivsi floordivsi"),
    (Is.PURE, "index", ""),
    (_TOTAL, "index", "constant add sub mul and or xor cmp casts castu mins minu maxs maxu"),
    (_DIVISION, "index", "divu divs remu rems ceildivu ceildivs floordivs"),
    (Is.PURE, "complex", ""),
    (Is.PURE, "math", ""),
    (Is.PURE, "builtin", "unrealized_conversion_cast"),
    (Is.PURE, "ub", "poison"),
    (Is.UNREACHABLE, "ub", "unreachable"),
    # Control flow
    (Is.FUNCTION, "func", "func"),
    (Is.CALL, "func", "call"),
    (Is.EXIT, "func", "return"),
    (Is.BRANCH, "cf", "br cond_br switch"),
    (Is.EFFECT, "cf", "assert"),
    (Is.SELECTION, "scf", "if index_switch execute_region"),
    (Is.COUNTED_LOOP, "scf", "for"),
    (Is.WHILE, "scf", "while"),
    (Is.EXIT, "scf", "yield condition"),
    (Is.SELECTION, "affine", "if"),
    (Is.COUNTED_LOOP, "affine", "for"),
    (Is.EXIT, "affine", "yield"),
    # Memory. A map may divide by a symbol, and a cast or a view asserts the shape that it names.
    (_PARTIAL, "affine", "apply min max delinearize_index linearize_index"),
    (Is.LOAD, "affine", "load vector_load"),
    (Is.EFFECT, "affine", "store vector_store"),
    (Is.PURE, "memref", "rank get_global extract_strided_metadata"),
    (Is.PURE, "memref", "extract_aligned_pointer_as_index"),
    (_PARTIAL | Is.TOTAL, "memref", "dim"),
    (_PARTIAL, "memref", "cast subview view reinterpret_cast collapse_shape expand_shape"),
    (_PARTIAL, "memref", "transpose memory_space_cast assume_alignment"),
    (Is.LOAD, "memref", "load"),
    (Is.EFFECT, "memref", "store copy atomic_rmw generic_atomic_rmw prefetch"),
    (Is.EFFECT | Is.ALLOCA, "memref", "alloca"),
    (Is.SELECTION, "memref", "alloca_scope"),
    (Is.EXIT, "memref", "alloca_scope.return atomic_yield"),
    (Is.PURE, "vector", "extract insert broadcast bitcast shuffle shape_cast fma reduction step"),
    (Is.PURE, "vector", "from_elements to_elements extract_strided_slice insert_strided_slice"),
    (Is.PURE, "vector", "create_mask constant_mask multi_reduction transpose contract scan"),
    (Is.PURE, "vector", "outerproduct interleave deinterleave type_cast"),
    (Is.LOAD, "vector", "load transfer_read maskedload gather expandload"),
    (Is.EFFECT, "vector", "store transfer_write maskedstore scatter compressstore print"),
    # gpu
    (Is.FUNCTION, "gpu", "func launch"),
    (Is.EXIT, "gpu", "return terminator yield"),
    (_TOTAL | Is.THREAD_ID, "gpu", "thread_id global_id"),
    (_TOTAL | Is.PER_LANE, "gpu", "lane_id"),
    (_TOTAL | Is.PER_SUBGROUP, "gpu", "subgroup_id"),
    (_TOTAL, "gpu", "block_id cluster_id cluster_block_id dynamic_shared_memory"),
    (_TOTAL | Is.SIZE, "gpu", "block_dim grid_dim subgroup_size num_subgroups"),
    (_TOTAL | Is.SIZE, "gpu", "cluster_dim cluster_dim_blocks"),
    (Is.EFFECT, "gpu", "printf"),
    (Is.CROSS_LANE, "gpu", "shuffle rotate all_reduce subgroup_reduce"),
    (Is.CROSS_LANE | Is.PER_SUBGROUP, "gpu", "subgroup_broadcast"),
    (_BARRIER | Is.PROMISE, "gpu", "barrier"),
    (Is.CROSS_LANE, "collective", ""),
    # llvm
    (Is.FUNCTION, "llvm", "func"),
    (Is.CALL, "llvm", "call"),
    (Is.BRANCH, "llvm", "br cond_br switch"),
    (Is.EXIT, "llvm", "return"),
    (Is.UNREACHABLE, "llvm", "unreachable"),
    (_TOTAL, "llvm", "mlir.constant mlir.zero add sub mul and or xor icmp fcmp select"),
    (_TOTAL, "llvm", "zext sext trunc"),
    (_DIVISION, "llvm", "udiv sdiv urem srem"),
    (Is.PURE, "llvm", "mlir.poison mlir.undef shl lshr ashr fadd fsub fmul fdiv frem fneg"),
    (Is.PURE, "llvm", "fpext fptrunc fptosi fptoui sitofp uitofp bitcast ptrtoint inttoptr"),
    (Is.PURE, "llvm", "getelementptr addrspacecast extractvalue insertvalue mlir.addressof"),
    (Is.PURE, "llvm", "extractelement insertelement shufflevector"),
    (Is.PURE | Is.PER_LANE, "llvm", "freeze"),
    (Is.PURE, "llvm.intr", "smin smax umin umax minnum maxnum minimum maximum abs fabs copysign"),
    (Is.PURE, "llvm.intr", "fma fmuladd sqrt exp exp2 log log2 sin cos pow floor ceil trunc"),
    (Is.PURE, "llvm.intr", "ctpop ctlz cttz fshl fshr bswap bitreverse"),
    (Is.LOAD, "llvm", "load"),
    (Is.EFFECT, "llvm", "store atomicrmw cmpxchg fence"),
    (Is.EFFECT, "llvm.intr", "trap assume memcpy memmove memset lifetime.start lifetime.end"),
    (Is.EFFECT | Is.ALLOCA, "llvm", "alloca"),
    # Vendors. %warpid can change while a warp runs, so it has no row.
    (_TOTAL | Is.THREAD_ID, _SREG, _axes("tid")),
    (_TOTAL | Is.PER_LANE, _SREG, "laneid lanemask.eq lanemask.le lanemask.lt lanemask.ge"),
    (_TOTAL | Is.PER_LANE, _SREG, "lanemask.gt"),
    (_TOTAL, _SREG, _axes("ctaid", "clusterid", "cluster.ctaid") + " cluster.ctarank"),
    (_TOTAL | Is.SIZE, _SREG, _axes("ntid", "nctaid", "nclusterid", "cluster.nctaid")),
    (_TOTAL | Is.SIZE, _SREG, "warpsize cluster.nctarank"),
    (Is.PURE, "nvvm", "rcp.approx.ftz.f"),
    (Is.EFFECT, "nvvm", "memory.barrier"),
    (Is.CROSS_LANE, "nvvm", "shfl.sync vote.sync redux.sync match.sync elect.sync bar.warp.sync"),
    (_BARRIER, "nvvm", "barrier barrier0"),
    (_TOTAL | Is.THREAD_ID, "rocdl", _axes("workitem.id")),
    (_TOTAL, "rocdl", _axes("workgroup.id", "cluster.id")),
    (_TOTAL | Is.SIZE, "rocdl", _axes("workgroup.dim", "grid.dim") + " wavefrontsize"),
    (Is.PURE | Is.PER_LANE, "rocdl", "mbcnt.lo mbcnt.hi"),
    (Is.CROSS_LANE | Is.PER_SUBGROUP, "rocdl", "ballot readfirstlane"),
    (Is.CROSS_LANE, "rocdl", "ds_bpermute ds_swizzle update.dpp permlanex16"),
    (Is.CROSS_LANE, "rocdl", "permlane16.swap permlane32.swap readlane"),
    (_BARRIER, "rocdl", "barrier s.barrier"),
    (Is.CROSS_LANE, "amdgpu", "dpp swizzle_bitmode permlane_swap"),
    (Is.EFFECT, "amdgpu", "raw_buffer_load raw_buffer_store"),
    (_BARRIER | Is.PROMISE, "amdgpu", "lds_barrier"),
    # Intrinsics, by the name that `llvm.call_intrinsic` gives
    (Is.PURE, "llvm", "arithmetic.fence"),
    (Is.CROSS_LANE, "llvm.amdgcn", "wave.barrier permlane64"),
)
_ROWS = {
    f"{dialect}.{name}": flags for flags, dialect, names in _TABLE for name in names.split(" ")
}


def op_is(op: Operation, wanted: Is) -> bool:
    """Whether `op` is any of `wanted`."""
    name = op.name
    if name == "llvm.call_intrinsic" and isinstance(called := op.properties["intrin"], StringAttr):
        name = called.data
    return _matches(name, wanted)


def is_known(op: Operation) -> bool:
    return op_is(op, _ANYTHING)


@cache
def _matches(name: str, wanted: Is) -> bool:
    return bool(wanted & (_ROWS.get(name) or _ROWS.get(name.partition(".")[0] + ".", Is(0))))


def ends_thread(op: Operation) -> bool:
    """Whether `op` ends the thread that runs it. These have no row, so nothing moves past them."""
    if op.name in ("llvm.inline_asm", "nvvm.inline_ptx"):
        return bool(re.search(r"\b(exit\s*;|s_endpgm)", str(list(op.properties.values()))))
    if op.name == "llvm.call_intrinsic":
        return op.properties["intrin"] in _EXIT_INTRINSICS
    return op.name == "nvvm.exit"


_EXIT_INTRINSICS = (StringAttr("llvm.nvvm.exit"), StringAttr("llvm.amdgcn.endpgm"))


def member_mask_index(op: Operation) -> int | None:
    """Of the operand that names the lanes that `op` waits for, on NVIDIA."""
    called = op.properties.get("intrin")
    name = called.data.removeprefix("llvm.") if isinstance(called, StringAttr) else op.name
    is_masked = name.startswith(_MASKED) and ".sync" in name and len(op.operands) > 0
    return int("redux" in name) if is_masked else None


_MASKED = tuple(f"nvvm.{name}." for name in ("shfl", "redux", "vote", "match", "elect", "bar.warp"))


def awaits_all_threads(op: Operation) -> bool:
    """Whether `op` is a barrier that states no number of threads."""
    if not op_is(op, Is.BARRIER):
        return False
    sizes = op.properties.get("operandSegmentSizes")  # The id, the number, a predicate.
    return not (isa(sizes, DenseArrayBase[IntegerType]) and sizes.get_values()[1])


def is_speculatable(op: Operation) -> bool:
    """Whether `op` is harmless to run on any operands, in threads that would have skipped it."""
    if op_is(op, Is.DIVISION):
        divisor = op.operands[1]
        is_size = isinstance(divisor, OpResult) and op_is(divisor.op, Is.SIZE)
        return is_size or (constant_int(divisor) or 0) > 0
    if op.name == "memref.dim":
        type, axis = op.operands[0].type, constant_int(op.operands[1])
        return isa(type, MemRefType) and axis in range(type.get_num_dims())
    return op_is(op, Is.PURE) and not op_is(op, Is.PARTIAL)


def is_plain_load(op: Operation) -> bool:
    """Whether `op` is a load that is neither volatile nor atomic, and so races with no store."""
    if not op_is(op, Is.LOAD) or "volatile_" in op.properties:
        return False
    ordering = op.properties.get("ordering")
    return ordering is None or (isinstance(ordering, IntegerAttr) and not ordering.value.data)


def constant_int(value: SSAValue) -> int | None:
    if isinstance(value, OpResult) and value.op.name in _CONSTANTS:
        attribute = value.op.get_attr_or_prop("value")
        if isinstance(attribute, IntegerAttr):
            return attribute.value.data
    return None


_CONSTANTS = ("arith.constant", "index.constant", "llvm.mlir.constant")
