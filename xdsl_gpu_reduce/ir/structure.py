"""What is around an op: its block, the op that owns that, and its function; and what is in it."""

from xdsl.ir import Block, Operation

from xdsl_gpu_reduce.errors import Refusal
from xdsl_gpu_reduce.ir.ops import Is, op_is


def ops_in(root: Operation) -> list[Operation]:
    """`list(root.walk())`, without passing each op up through three generators for each level."""
    found: list[Operation] = []
    pending: list[Operation | None] = [root]
    while pending:
        op = pending.pop()
        while op is not None:
            found.append(op)
            following = None if op is root else op.next_op
            if op.regions:
                firsts = [block.first_op for region in op.regions for block in region.blocks]
                pending += (following, *reversed(firsts))
                break
            op = following
    return found


def function_of(op: Operation) -> Operation:
    """The kernel or device function that `op` runs in."""
    parent = op.parent_op()
    while parent is not None and not op_is(parent, Is.FUNCTION):
        parent = parent.parent_op()
    if parent is None:
        raise Refusal("is in no function; put it in a gpu.func, gpu.launch or func.func", op)
    return parent


def block_of(op: Operation) -> Block:
    assert op.parent is not None
    return op.parent


def owner_of(block: Block) -> Operation:
    owner = block.parent_op()
    assert owner is not None
    return owner


def terminator_of(block: Block) -> Operation:
    assert block.last_op is not None
    return block.last_op


def is_kernel(function: Operation) -> bool:
    if function.name == "gpu.launch" or "kernel" in function.properties:
        return True
    is_marked = any(f"{owner}.kernel" in function.attributes for owner in ("gpu", "nvvm", "rocdl"))
    convention = function.properties.get("CConv")
    return is_marked or (convention is not None and "kernel" in str(convention))
