"""Rewrites, builds and gates routes: for a sweep, and for `compare`, `select` and `recheck`."""

import contextlib
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from routetune.evaluators.data.samples.workload import Split
from routetune.evaluators.gate.accuracy import Accuracy
from routetune.evaluators.gate.criteria import Criteria
from routetune.evaluators.passes.precision.repair import changed
from routetune.evaluators.passes.recipe import Recipe
from routetune.routes.route import Route
from routetune.search import duplicates
from routetune.search.calibration import CalibrationRule
from routetune.search.capacity import Capacity
from routetune.search.device import Device
from routetune.search.duplicates import engine_of
from routetune.search.likeness import most_alike
from routetune.search.recipes import asks_for_repair
from routetune.search.repair import Repairer
from routetune.search.rewriting import Rewriter
from routetune.search.trials import fastest
from routetune.storage.trial_record import Trial
from routetune.workers.executor import JobFailure
from routetune.workers.flows import Flow, OutOfTime, Workers

_KERNEL_LENDERS = 64


@dataclass
class Evaluator:
    """Learns a trial's recipe, engine and accuracy, doing each distinct piece of work once."""

    workers: Workers
    recipe_for: Callable[[Route], Recipe]
    rewriter: Rewriter
    build: Callable[[Trial], Flow[Trial]]
    device: Device
    criteria: Criteria
    calibration: CalibrationRule
    capacity: Capacity
    say: Callable[[str], None]
    warm_starts: Sequence[Trial] = ()
    """Other sweeps' winners, whose repairs are the first to be tried."""

    def __post_init__(self) -> None:
        self._repairer = Repairer(
            self.workers,
            self.rewriter,
            self.criteria,
            self._accuracy_of,
            self.device.can_hold_out,
            self.close_engines,
            self.capacity.repair_width,
            self.say,
        )
        self._gated: dict[Hashable, tuple[Accuracy, list[str]]] = {}
        self._first_to_open: dict[str | None, Trial] = {}
        self._opened: deque[Trial] = deque(maxlen=_KERNEL_LENDERS)
        """The latest to be gated. Their kernels are compiled, whether they passed or not."""
        self._ran_out_of_memory = False

    def build_and_gate(
        self,
        batch: Sequence[Trial],
        earlier: Sequence[Trial] = (),
        deadline: float | None = None,
    ) -> Iterator[Trial]:
        """Yield each trial as it is repaired, and as it fails, proves a duplicate or is gated.

        A gated engine is left open, ready to be timed. The deadline ends the yields early.
        """
        best = fastest(earlier)
        if best and not self.device.has_engine(best):
            best = None
        originals = duplicates.originals(earlier)
        with contextlib.suppress(OutOfTime):
            flows: list[Flow[Trial | None]] = []
            for trial in batch:
                if asks_for_repair(trial.route) and not (trial.repair or trial.failure):
                    trial = self._repaired(trial, earlier, deadline)
                    earlier = [*earlier, trial]
                    yield trial
                elif trial.failure:
                    yield trial
                if trial.failure is None:
                    flows.append(self._evaluate(self._with_recipe(trial), originals, best))
            if flows:
                self.say(f"Building {describe(batch, 'routes')}")
            if best and self.capacity.keeps_best_open:
                flows.append(self._open_for_timing(best))
            yield from filter(None, self.workers.as_completed(flows, deadline))

    def close_engines(self, but: Trial | None = None) -> None:
        """Close the open engines, and delete all but the latest rewritten models."""
        self.device.close_engines(but if self.capacity.keeps_best_open else None)
        self._first_to_open.clear()
        self.rewriter.trim(self.capacity.rewritten_models, but.recipe if but else None)
        if self._ran_out_of_memory:  # That trial may be tried again, and should have all there is.
            self.workers.reset()
            self._ran_out_of_memory = False

    def _with_recipe(self, trial: Trial) -> Trial:
        """A trial that was built before keeps its own."""
        if trial.recipe is not None:
            return trial
        recipe = self.recipe_for(trial.route)
        if trial.repair:
            recipe = changed(recipe, trial.repair.changes)
        return replace(trial, recipe=recipe)

    def _repaired(self, trial: Trial, earlier: Sequence[Trial], deadline: float | None) -> Trial:
        unrepaired = self._with_recipe(trial)
        try:
            hints = [*self.warm_starts, *earlier]
            repair, held_out = self._repairer.repair(unrepaired, hints, deadline)
        except JobFailure as failure:
            return self._failed(unrepaired, failure)
        return replace(trial, repair=repair, held_out=held_out, recipe=None)

    def _evaluate(
        self, trial: Trial, originals: Mapping[Hashable, int], best: Trial | None
    ) -> Flow[Trial]:
        try:
            trial = yield from self.build(trial)
            if engine_of(trial) in originals:
                return replace(trial, duplicate_of=originals[engine_of(trial)])
            accuracy, notes = yield from self._gate(trial, Split.ALL, best)
        except JobFailure as failure:
            return self._failed(trial, failure)
        return self.calibration.applied(replace(trial, accuracy=accuracy, notes=tuple(notes)))

    def _accuracy_of(self, candidate: Trial, split: Split) -> Flow[Accuracy]:
        candidate = yield from self.build(candidate)
        accuracy, _ = yield from self._gate(candidate, split, None)
        return accuracy

    def _gate(
        self, trial: Trial, split: Split, best: Trial | None
    ) -> Flow[tuple[Accuracy, list[str]]]:
        first = self._first_to_open.setdefault(trial.engine_sha256, trial)
        if engine_of(first) != engine_of(trial):
            # The first to open an engine compiles its kernels, and the others find them cached.
            try:
                yield from self._gate_once(first, split, best)
            except JobFailure:
                self._first_to_open.pop(trial.engine_sha256, None)
        return (yield from self._gate_once(trial, split, best))

    def _gate_once(
        self, trial: Trial, split: Split, best: Trial | None
    ) -> Flow[tuple[Accuracy, list[str]]]:
        key = engine_of(trial), split
        if key not in self._gated:
            opened = [
                each for each in (*self._opened, best) if each and self.device.has_engine(each)
            ]
            similar = most_alike(trial, opened)
            self._gated[key] = yield from self.device.gate(trial, self.criteria, split, similar)
            self._opened.append(trial)
        return self._gated[key]

    def _open_for_timing(self, best: Trial) -> Flow[None]:
        with contextlib.suppress(JobFailure):
            yield from self.device.open(best)

    def _failed(self, trial: Trial, failure: JobFailure) -> Trial:
        self._ran_out_of_memory |= failure.failure.is_out_of_memory
        return replace(trial, failure=failure.failure)


def describe(trials: Sequence[Trial], plural: str) -> str:
    """One trial's route, or how many there are."""
    return f"{len(trials)} {plural}" if len(trials) > 1 else str(trials[0].route)
