"""The ops that tell a thread where it is and how large its launch is."""

from xdsl.dialects import gpu as stock
from xdsl.dialects.builtin import IndexType, IntegerAttr
from xdsl.ir import Attribute
from xdsl.irdl import opt_prop_def, prop_def, result_def

from xdsl_gpu_reduce.dialects.extension import Extension, redefines


class _IdOp(Extension):
    upper_bound = opt_prop_def(IntegerAttr[IndexType])
    result = result_def(IndexType)

    def __init__(self, upper_bound: int | None = None, **properties: Attribute) -> None:
        if upper_bound is not None:
            properties["upper_bound"] = IntegerAttr(upper_bound, IndexType())
        super().__init__(result_types=[IndexType()], properties=properties)


class DimensionOp(_IdOp):
    """An id or a size along x, y or z."""

    dimension = prop_def(stock.DimensionAttr)

    assembly_format = "$dimension (`upper_bound` $upper_bound^)? attr-dict"

    def __init__(self, dim: stock.DimensionAttr | str, upper_bound: int | None = None) -> None:
        if isinstance(dim, str):
            dim = stock.DimensionAttr(stock.DimensionEnum(dim))
        super().__init__(upper_bound, dimension=dim)


@redefines(stock.ThreadIdOp)
class ThreadIdOp(DimensionOp):
    pass


@redefines(stock.BlockIdOp)
class BlockIdOp(DimensionOp):
    pass


@redefines(stock.GlobalIdOp)
class GlobalIdOp(DimensionOp):
    pass


@redefines(stock.BlockDimOp)
class BlockDimOp(DimensionOp):
    pass


@redefines(stock.GridDimOp)
class GridDimOp(DimensionOp):
    pass


class SubgroupQueryOp(_IdOp):
    """An id or a size that depends on how the block is cut into subgroups."""

    assembly_format = "(`upper_bound` $upper_bound^)? attr-dict `:` type($result)"


@redefines(stock.LaneIdOp)
class LaneIdOp(SubgroupQueryOp):
    assembly_format = "(`upper_bound` $upper_bound^)? attr-dict"


@redefines(stock.SubgroupIdOp)
class SubgroupIdOp(SubgroupQueryOp):
    pass


@redefines(stock.NumSubgroupsOp)
class NumSubgroupsOp(SubgroupQueryOp):
    pass


@redefines(stock.SubgroupSizeOp)
class SubgroupSizeOp(SubgroupQueryOp):
    pass
