"""Reductions of one kind and type, which travel together as one list of pieces."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from xdsl.ir import Attribute, SSAValue

from xdsl_gpu_reduce.dialects import gpu
from xdsl_gpu_reduce.lowering.combiner import Combiner, Kind, combiner_of
from xdsl_gpu_reduce.lowering.costs import Work, encoding_cost
from xdsl_gpu_reduce.lowering.emitter import Emitter, Values
from xdsl_gpu_reduce.lowering.encoding import Encoding, encodings, plain
from xdsl_gpu_reduce.lowering.grouping import grouped
from xdsl_gpu_reduce.targets import Target
from xdsl_gpu_reduce.targets.chips import Vendor

Results = dict[gpu.ReduceOp, SSAValue]


class Priced(Protocol):
    @property
    def cost(self) -> float: ...


PlanT = TypeVar("PlanT", bound=Priced | None)


@dataclass(frozen=True)
class Bundle(Generic[PlanT]):
    ops: Sequence[gpu.ReduceOp]
    encoding: Encoding
    combine: Combiner
    """For the pieces, which need not have the ops' kind."""
    work: Work
    plan: PlanT

    def encode(self, emit: Emitter) -> list[SSAValue]:
        return [piece for op in self.ops for piece in self.encoding.encode(emit, op.operands[0])]

    def decode(self, emit: Emitter, pieces: Values) -> Results:
        count = self.encoding.count
        return {
            op: self.encoding.decode(emit, pieces[index * count : (index + 1) * count])
            for index, op in enumerate(self.ops)
        }


def bundle(
    ops: Iterable[gpu.ReduceOp],
    target: Target,
    plan: Callable[[Work], PlanT],
    delegated: bool = False,
) -> list[Bundle[PlanT]]:
    """Groups `ops`, and gives each group the encoding for which `plan` comes cheapest."""
    alike = grouped(ops, lambda op: (combiner_of(op), op.results[0].type))

    def cost(found: Bundle[PlanT]) -> float:
        coding = len(found.ops) * encoding_cost(target.chip, found.encoding)
        priced: Priced | None = found.plan
        return coding if priced is None else coding + priced.cost

    def best(combine: Combiner, type: Attribute, members: list[gpu.ReduceOp]) -> Bundle[PlanT]:
        kind = combine if isinstance(combine, Kind) else None
        is_tuned = target.chip.vendor is not Vendor.GENERIC and not delegated
        options: list[Bundle[PlanT]] = []
        for form in encodings(kind, type) if is_tuned else [plain(kind, type)]:
            work = Work(form.kind, form.type, form.count * len(members), delegated)
            options.append(Bundle(members, form, form.kind or combine, work, plan(work)))
        return min(options, key=cost)

    return [best(*key, members) for key, members in alike.items()]


def replace_results(emit: Emitter, results: Results) -> None:
    for op, value in results.items():
        emit.replace(op, [value])
