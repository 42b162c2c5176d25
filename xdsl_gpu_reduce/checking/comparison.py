"""Compares a kernel with its lowering at one block size."""

from dataclasses import replace

import numpy as np

from xdsl_gpu_reduce.checking.arguments import Arguments
from xdsl_gpu_reduce.checking.blind_spots import in_run
from xdsl_gpu_reduce.checking.bodies import is_associative
from xdsl_gpu_reduce.checking.evaluation import Evaluator, Pairs
from xdsl_gpu_reduce.checking.explanation import Explainer, describe_inputs, show_scalars
from xdsl_gpu_reduce.checking.harness import Harness, Outcome
from xdsl_gpu_reduce.checking.orders import Orders, may_round
from xdsl_gpu_reduce.checking.outputs import Output, differing_terms, outputs_of
from xdsl_gpu_reduce.checking.report import Finding, Verdict
from xdsl_gpu_reduce.checking.trials import Trials
from xdsl_gpu_reduce.errors import place
from xdsl_gpu_reduce.simulator.machine.faults import name_all
from xdsl_gpu_reduce.simulator.values.terms import Input, Term

# Budgets, in evaluated operands: for all trials, and for those in memory at once.
_EVALUATIONS, _AT_ONCE = 1 << 27, 1 << 24
_EXAMPLES_PER_BATCH = 3
_RUNS, _RUNS_IF_DEPENDENT = 4, 96


class Comparison:
    def __init__(self, harness: Harness) -> None:
        self._harness, self._source, self._lowered = harness, harness.source, harness.lowered
        self._rounding = False
        """Results have differed where the order of float arithmetic may be the reason."""
        self._unassociative: str | None = None
        """The place of a region body that was not associative on inputs with differing results."""
        self._runs = 0
        """On inputs other than the first, and fit for the source."""

    def decide(self, source: Outcome) -> Finding:
        """Starts from a tracked run of the source that had no fault."""
        if not source.tracker.reductions:
            return Finding(Verdict.UNDECIDED, ("no reduction was exercised",), idle=True)
        lowered = self._harness.run(self._lowered, source.arguments, traced=may_round)
        if lowered.fault:
            return _faulty(lowered)
        outputs = outputs_of(source, lowered)
        if not outputs:
            return Finding(Verdict.UNDECIDED, ("the kernel stores nothing to its arguments",))
        before, after = ([r.op.name for r in run.tracker.reductions] for run in (source, lowered))
        if before == after:
            return Finding(Verdict.UNDECIDED, (f"nothing was lowered: {_left(lowered)}",))
        found = self._judge(source, lowered, outputs) or self._explore(source, lowered, outputs)
        if found.verdict is Verdict.WRONG:
            return found
        if blind := in_run(source) or in_run(lowered):
            return Finding(Verdict.UNDECIDED, (blind,))
        made_up = source.arguments.made_up
        notes = [f"with {made_up}"] * bool(made_up) + ([_left(lowered)] if after else [])
        return replace(found, lines=(*found.lines, *notes))

    def _explore(self, source: Outcome, lowered: Outcome, outputs: list[Output]) -> Finding:
        """The runs agree. Proves that all would, or else tries other inputs."""
        plainly_unassociative = self._unassociative
        dependent = source.tracker.first_dependence or lowered.tracker.first_dependence
        pairs = differing_terms(outputs) | lowered.tracker.must_agree
        readers = lowered.tracker.readers | source.tracker.readers
        trials = Trials(source.arguments, self._harness.terms, readers)
        orders = Orders(self._harness)
        twins = orders.suspects(source, lowered, outputs) if readers else []
        if not (pairs or dependent or twins):
            return Finding(Verdict.RIGHT)
        # Where the reduction itself branches on data, a term shows only the inputs that won.
        branches = lowered.tracker.dependences > source.tracker.dependences
        found, tried = self._search(trials, pairs) if pairs else (None, 1)
        if dependent:  # The terms say little of other inputs: only runs count.
            self._rounding, tried = False, 1
        runs = _RUNS_IF_DEPENDENT + 2 * trials.thread_count * branches if dependent else _RUNS
        if (
            found := found
            or self._run_trials(trials, runs)
            or orders.find_counterexample(twins, trials)
        ):
            return found
        if plainly_unassociative:
            reason = f"results differ, but the body at {plainly_unassociative} is not associative"
            return Finding(Verdict.UNDECIDED, (f"{reason}, if only by rounding",))
        if self._rounding:
            reason = "results differ, but only where float order or the sign of a zero is free"
            return Finding(Verdict.UNDECIDED, (reason,))
        explainer = Explainer(source.tracker, lowered.tracker)
        for pair in () if branches else list(pairs)[:8]:
            if lack := explainer.lacks_inputs(*pair) and explainer.explain(*pair, plural=False):
                reason = f"a result {lack}, but no input was found on which that shows"
                return Finding(Verdict.UNDECIDED, (reason,))
        lines = [
            f"'{dependent.name}' at {place(dependent)} is control- or address-dependent"
            if dependent
            else "no result lacks an input, but the two combine them in different ways"
        ]
        if body := self._unassociative:
            lines.append(f"left out: inputs on which the body at {body} is not associative")
        return Finding(Verdict.RIGHT, tuple(lines), tried + self._runs)

    def _run_trials(self, trials: Trials, limit: int) -> Finding | None:
        for count, batch in trials.batches(limit, 8):
            for trial in range(count):
                if found := self._try(trials.arguments(batch, trial)):
                    return found
        return None

    def _search(self, trials: Trials, pairs: Pairs) -> tuple[Finding | None, int]:
        """Evaluates the terms on many inputs, and runs those on which they differ."""
        evaluator, tried = Evaluator(self._harness.terms, pairs), 1
        cost = evaluator.cost + sum(len(group.terms) for group in trials.groups.values()) + 1
        for count, batch in trials.batches(max(_EVALUATIONS // cost, 32), max(_AT_ONCE // cost, 8)):
            results = evaluator.differences(trials.leaves(batch), count).values()
            firm = np.any([differs & ~rounded for differs, rounded in results], axis=0)
            self._rounding |= any((differs & rounded).any() for differs, rounded in results)
            suspects = np.flatnonzero(firm)
            # Neighbouring trials are alike, and may all be excused for one reason.
            for trial in suspects[:: len(suspects) // _EXAMPLES_PER_BATCH + 1].tolist():
                if found := self._try(trials.arguments(batch, trial)):
                    return found, tried
            tried += count - len(suspects)
        return None, tried

    def _try(self, arguments: Arguments) -> Finding | None:
        launchers = (self._source, self._lowered)
        source, lowered = (self._harness.run(each, arguments, tracked=False) for each in launchers)
        self._runs += not source.fault
        if source.fault or (not lowered.fault and _agree(source, lowered)):
            return None
        source, lowered = (self._harness.run(each, arguments) for each in launchers)
        if lowered.fault:
            return _faulty(lowered, f"with {describe_inputs(arguments, lowered.tracker)}")
        return self._judge(source, lowered, outputs_of(source, lowered))

    def _judge(self, source: Outcome, lowered: Outcome, outputs: list[Output]) -> Finding | None:
        """Says wrong if the results of these runs differ, and not by a legal change of order."""
        differing = [output for output in outputs if not output.same_bits]
        if not (pairs := differing_terms(differing)):
            return None
        terms, memories = self._harness.terms, source.arguments.memories
        evaluator, explainer = Evaluator(terms, pairs), Explainer(source.tracker, lowered.tracker)
        leaves = {
            term: memories[node.argument].bits[node.position, None]
            for term in evaluator.order
            if isinstance(node := terms.nodes[term], Input)
        }
        results = evaluator.differences(leaves, 1)
        differing = [out for out in differing if out.terms in results and results[out.terms][0][0]]
        if not differing:
            return None
        firm = [output for output in differing if not results[output.terms][1][0]]
        example = (firm or differing)[0]
        if not explainer.lacks_inputs(*example.terms):
            if not firm:
                self._rounding = True
                return None
            for reduction in source.tracker.reductions:
                if not is_associative(reduction, self._source.kernel.decoder, self._harness.limits):
                    self._unassociative = place(reduction.op)
                    return None
        lines = _blame(explainer, differing)
        return Finding(Verdict.WRONG, (*lines, _example(source, lowered, example)))


def _agree(source: Outcome, lowered: Outcome) -> bool:
    return all(
        memory.layout.element.same(source.bits(i), lowered.bits(i)).all()
        for i, memory in source.arguments.memories.items()
    )


def _faulty(lowered: Outcome, *notes: str) -> Finding:
    return Finding(Verdict.WRONG, (str(lowered.fault), *notes))


def _left(lowered: Outcome) -> str:
    op = lowered.tracker.reductions[0].op
    return f"'{op.name}' is still there at {place(op)}"


def _blame(explainer: Explainer, differing: list[Output]) -> list[str]:
    """Names the threads that are wrong, and for the first few kinds of mistake, why."""
    stored = [output for output in differing if output.thread >= 0]
    if not stored:
        return ["the lowering leaves out a store"]
    groups: dict[tuple[Term, Term], set[int]] = {}
    for output in stored:
        groups.setdefault(explainer.innermost(*output.terms), set()).add(output.thread)
    lines = [f"wrong results in {name_all('thread', (output.thread for output in stored))}"]
    for pair, threads in list(groups.items())[:16]:
        if mistake := explainer.explain(*pair, plural=len(threads) > 1):
            lines.append(f"{name_all('thread', threads)} {mistake}")
    return list(dict.fromkeys(lines))[:5]


def _example(source: Outcome, lowered: Outcome, output: Output) -> str:
    right, wrong = (
        show_scalars(run.bits(output.argument)[output.position, None], output.element)[0]
        for run in (source, lowered)
    )
    target = source.arguments.memories[output.argument].locate(output.position)
    inputs = describe_inputs(source.arguments, source.tracker)
    return f"example: with {inputs}, {target} is {wrong} and should be {right}"
