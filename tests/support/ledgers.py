"""Random ledgers: made-up engines, through the real judge and the real finals on a noisy device."""

import itertools
import random
from contextlib import nullcontext
from dataclasses import dataclass, replace
from types import SimpleNamespace

from routetune.evaluators.backends.results import Timing
from routetune.evaluators.gate.accuracy import Accuracy
from routetune.evaluators.passes.recipe import Recipe
from routetune.routes.route import Route
from routetune.search.objective import Objective
from routetune.search.rounds import Rounds
from routetune.search.trials import Trials, judged
from routetune.search.winner import FinalsStage
from routetune.storage.states import Failure, TrialState
from routetune.storage.sweep_record import Limit
from routetune.storage.trial_record import Speed, Trial

KNOBS = {"precision": "int8", "space_to_depth": "on", "kernels": "on", "threads": "1"}


@dataclass
class NoisyRounds(Rounds):
    """Each round has its own drift, and each timing its own noise and tail."""

    true_ms: object = None
    noise: float = 0.0
    is_busy: bool = False

    @property
    def was_busy(self):
        return self.is_busy

    def _play(self, processes):
        draw = self._shuffler.lognormvariate
        for _ in processes:
            drift = draw(0, 2 * self.noise)
            for trial in self.contenders:
                ms = self.true_ms(trial) * drift * draw(0, self.noise)
                self._timings[trial.id].append(timing(ms, draw(0, self.noise)))
                self._end_to_end_ms[trial.id].append(1.02 * ms * draw(0, self.noise))
            self.played += 1


def timing(ms, tail):
    calls = [ms, ms, ms * (1 + tail)]
    return Timing(calls, sum(calls))


def random_sweep(record, seed):
    """Return this sweep with other settings and finals, its trials, and whether time ran out."""
    chance = random.Random(seed)
    objective = Objective(chance.choice(["latency", "p99", "throughput"]))
    noise = chance.choice([0.002, 0.03, 0.25])
    effects = {knob: chance.choice([1, 1, 0.98, 0.8, 0.5, 1.3]) for knob in KNOBS}

    def true_ms(trial):
        ms = 10.0
        for knob in {*trial.route.without("threads"), *trial.run_options}:
            ms *= effects[knob]
        return ms

    subsets = [c for size in range(1, 5) for c in itertools.combinations(KNOBS, size)]
    routes = [(), *chance.sample(subsets, chance.randint(0, 10))]
    trials = []
    for id, knobs in enumerate(routes):
        trial = _gated(id, knobs, chance)
        screened = timing(true_ms(trial) * chance.lognormvariate(0, 2 * noise), chance.random())
        cost = objective.cost(screened) * chance.lognormvariate(0, noise)
        if not trial.failure:
            trial = replace(trial, speed=Speed.of(screened), cost=cost)
        trials.append(judged(trial, record.criteria))

    held = Trials(trials, record.criteria, lambda changed: None)
    is_busy, is_late = chance.random() < 0.2, chance.random() < 0.2
    workers, room = (
        SimpleNamespace(reset=nullcontext),
        SimpleNamespace(open_engines=99, contenders=99, jobs=1),
    )

    def new_rounds(contenders):
        means = workers, None, objective, room, chance.random(), nullcontext, nullcontext
        return NoisyRounds(contenders, *means, true_ms=true_ms, noise=noise, is_busy=is_busy)

    engines = SimpleNamespace(are_intact=bool)
    requests = SimpleNamespace(has_samples=False, new_rounds=lambda: None)
    stage = FinalsStage(held, engines, new_rounds, lambda s: not is_late, nullcontext, requests)
    finals = stage.hold(None)
    record = replace(
        record,
        settings=replace(record.settings, objective=objective.name),
        machine=replace(record.machine, device=chance.choice(["cpu", "cuda:0"])),
        finals=replace(finals, stopped_by=Limit.BUDGET if is_late else None),
    )
    return record, list(held), is_late


def _gated(id, knobs, chance):
    route = Route({knob: KNOBS[knob] for knob in knobs})
    trial = Trial(id, route, TrialState.RUNNING)
    if chance.random() < 0.1:
        state = chance.choice([TrialState.FAILED, TrialState.CRASHED, TrialState.TIMED_OUT])
        return replace(
            trial, failure=Failure(state, "the runtime said no, " * chance.randint(1, 20))
        )
    is_8_bit = "precision" in route
    return replace(
        trial,
        recipe=Recipe(
            build_options={"kernels": "on"} if "kernels" in route else {},
            run_options={"threads": "1"} if "threads" in route else {},
        ),
        engine_sha256=str(route.without("threads")),
        accuracy=Accuracy({"y": chance.choice([0, 0, 0, 0.001, 0.008, 0.016])}),
        calibrated_on_generated=is_8_bit,
        is_unproven=is_8_bit and chance.random() < 0.2,
    )
