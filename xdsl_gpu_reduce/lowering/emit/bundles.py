"""Reductions of one kind and type, which travel together as one list of pieces."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, Protocol, TypeVar

from xdsl.ir import Attribute, SSAValue

from xdsl_gpu_reduce.dialects import gpu
from xdsl_gpu_reduce.lowering.emit.backend import Backend
from xdsl_gpu_reduce.lowering.emit.combiner import Combiner
from xdsl_gpu_reduce.lowering.emit.emitter import Emitter, Values
from xdsl_gpu_reduce.lowering.emit.encoding import decode, encode
from xdsl_gpu_reduce.lowering.grouping import grouped
from xdsl_gpu_reduce.lowering.plan.costs import Work, encoding_cost
from xdsl_gpu_reduce.lowering.plan.encoding import Encoding, encodings, plain

Results = dict[gpu.ReduceOp, SSAValue]


class Priced(Protocol):
    @property
    def cost(self) -> float: ...


PlanT = TypeVar("PlanT", bound=Priced)


@dataclass(frozen=True)
class Bundle(Generic[PlanT]):
    ops: Sequence[gpu.ReduceOp]
    encoding: Encoding
    combine: Combiner
    """For the pieces, which need not have the ops' kind."""
    work: Work
    plan: PlanT

    def encode(self, emit: Emitter) -> list[SSAValue]:
        return [piece for op in self.ops for piece in encode(emit, self.encoding, op.operands[0])]

    def decode(self, emit: Emitter, pieces: Values) -> Results:
        count = self.encoding.count
        return {
            op: decode(emit, self.encoding, pieces[index * count : (index + 1) * count])
            for index, op in enumerate(self.ops)
        }


def bundle(
    ops: Iterable[gpu.ReduceOp], hardware: Backend, plan: Callable[[Work], PlanT]
) -> list[Bundle[PlanT]]:
    """Groups `ops`, and gives each group the encoding for which `plan` comes cheapest."""

    def cost(found: Bundle[PlanT]) -> float:
        return len(found.ops) * encoding_cost(hardware, found.encoding) + found.plan.cost

    def best(combine: Combiner, type: Attribute, members: list[gpu.ReduceOp]) -> Bundle[PlanT]:
        stays_plain, options = hardware.is_portable or hardware.defers, list[Bundle[PlanT]]()
        for form in [plain(combine.kind, type)] if stays_plain else encodings(combine.kind, type):
            work = Work(form.kind, form.type, form.count * len(members))
            options.append(
                Bundle(members, form, replace(combine, kind=form.kind), work, plan(work))
            )
        return min(options, key=cost)

    alike = grouped(ops, lambda op: (Combiner.of(op), op.results[0].type))
    return [
        best(replace(combine, arithmetic=hardware), type, members)
        for (combine, type), members in alike.items()
    ]


def replace_results(emit: Emitter, results: Results) -> None:
    for op, value in results.items():
        emit.replace(op, [value])
