"""Finds why one trial's engine leaves the reference, and the smallest model that does too."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial

from routetune.evaluators.analysis.findings import Deviation, Subject, Trail
from routetune.evaluators.passes.recipe import Recipe
from routetune.search import causes, shrinking
from routetune.search.causes import Cause, Margins
from routetune.search.reproducing import MOST_BUILDS, Attempt, Case, Reproducer, WrongOutput
from routetune.workers import explain_jobs as jobs


@dataclass(frozen=True)
class Diagnosis:
    """What was found. Each part is None where the cause has no such thing."""

    cause: Cause
    sample: str
    output: str
    engine: Deviation
    rounding: Deviation
    """The same output's, with the model computed as it is written."""
    smallest: Attempt | None = None
    unfused: Attempt | None = None
    """The smallest piece again, with every result marked as an output."""
    trail: Trail | None = None


class Diagnoser:
    """Examines one case. A job that it cannot do without raises JobFailure."""

    def __init__(self, case: Case) -> None:
        self._case = case
        self._margins = Margins.of(case.runtime.recipe)
        self._reproducers: list[Reproducer] = []

    @property
    def builds(self) -> int:
        """How many engines were built, the whole model's included."""
        return 1 + sum(each.builds for each in self._reproducers)

    @property
    def notes(self) -> list[str]:
        """Why a smaller model than the one found may exist."""
        notes = []
        failures = [reason for each in self._reproducers for reason in each.failures]
        if failures:
            notes.append(f"{len(failures)} of the parts could not be tried. One: {failures[0]}.")
        if any(each.ran_out for each in self._reproducers):
            notes.append(f"The search stopped after {MOST_BUILDS} builds. A smaller model may do.")
        return notes

    def run(self) -> Diagnosis:
        """Compare the engine, the model as written and the model in fp32 with the reference."""
        case = self._case
        case.say("Running the whole model")
        baseline = case.scratch / "baseline" / "model.onnx"
        whole = jobs.find_worst_sample(case.runtime, case.model, case.workload, case.outputs)
        case.do(jobs.write_baseline(case.source, case.runtime.recipe, case.workload, baseline))
        worst = case.do(whole)
        engine, values = worst.deviations, baseline.with_name("values")
        subject = Subject(
            case.model, baseline, case.workload, worst.index, worst.profile, case.tf32, values
        )
        case.say("Computing the model as it is written")
        written, wide = case.do_all(
            jobs.emulate(subject, case.model, rounds=True),
            jobs.emulate(subject, baseline, rounds=False),
        )

        def of(cause: Cause, outputs: Collection[str]) -> Diagnosis:
            name = max(outputs, key=lambda name: engine[name].error)
            return Diagnosis(cause, worst.label, name, engine[name], written[name])

        suspects = [n for n in engine if self._margins.is_suspect(engine[n], written[n])]
        if suspects and (kernel := self._find_kernel(subject, of(Cause.KERNEL, suspects))):
            return kernel
        found = of(Cause.ROUNDING, engine)
        if found.engine.error <= causes.FP32_NOISE:
            return replace(found, cause=Cause.NONE)
        if wide[found.output].error >= min(found.engine.error, 1.0) / 2:
            return self._find_rewrite(subject, found)
        return self._follow(subject, found)

    def _find_kernel(self, subject: Subject, found: Diagnosis) -> Diagnosis | None:
        """None if the whole is only suspect, and no part of it is wrong."""
        is_wrong = partial(causes.wrong_kernel, self._margins, found.engine.error)
        reproducer = self._reproducer(subject, is_wrong)
        shows, width = reproducer.first_showing, self._case.width
        whole = tuple(range(self._case.do(jobs.count_steps(subject))))
        is_certain = self._margins.is_wrong(found.engine, found.rounding)
        if not whole:  # No output depends on an input's values.
            return found if is_certain else None
        steps = shrinking.in_windows(whole, shows, width)
        if steps == whole and not is_certain and reproducer.builds:
            return None
        steps = shrinking.shortest_start(steps, shows, width)
        if steps == whole and not is_certain:
            return None
        steps = shrinking.without_bystanders(shrinking.shortest_end(steps, shows, width), shows)
        smallest = reproducer.attempt(steps)
        if smallest is None or smallest.wrong_output is None or len(steps) == 1:
            return replace(found, smallest=smallest)
        return replace(found, smallest=smallest, unfused=reproducer.attempt(steps, unfused=True))

    def _find_rewrite(self, subject: Subject, found: Diagnosis) -> Diagnosis:
        """The error is there before the precision changes. Hold the model to the user's own."""
        case = self._case
        original = case.scratch / "original" / "model.onnx"
        as_given = Recipe(opset=case.runtime.recipe.opset)
        case.do(jobs.write_baseline(case.source, as_given, case.workload, original))
        subject = replace(subject, baseline=original, folder=original.with_name("values"))
        own = case.do(jobs.emulate(subject, original, rounds=False))[found.output]
        if own.error >= min(found.engine.error, 1.0) / 2:
            return replace(found, cause=Cause.REFERENCE)
        return self._follow(subject, replace(found, cause=Cause.REWRITE))

    def _follow(self, subject: Subject, found: Diagnosis) -> Diagnosis:
        """The fault is in the written model, so it is found on the CPU and then seen in a piece."""
        self._case.say("Following the error from node to node")
        trail = self._case.do(jobs.follow_drift(subject, found.output))
        if trail is None:
            return found
        has_drifted = partial(causes.drifting, trail.first.tensor, trail.first.after)
        reproducer = self._reproducer(subject, has_drifted)
        steps = shrinking.shortest_end(trail.upstream, reproducer.first_showing, self._case.width)
        return replace(found, trail=trail, smallest=reproducer.attempt(steps))

    def _reproducer(self, subject: Subject, wrong_output: WrongOutput) -> Reproducer:
        folder = self._case.scratch / f"pieces-{len(self._reproducers)}"
        self._reproducers.append(Reproducer(self._case, subject, wrong_output, folder))
        return self._reproducers[-1]
