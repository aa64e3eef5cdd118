"""Optuna's tree-structured Parzen estimator, by ask and tell, with the gate as a constraint."""

import math
import random

import optuna

from routetune.routes.route import Route
from routetune.routes.space import Space
from routetune.routes.strategies.base import Outcome, Search, Strategy

# Fixed, so that the search does not depend on --jobs.
_BATCH = 4
_REPEATS_BEFORE_RANDOM = 8
_ROUTES_WITHOUT_GAIN = 60


def _search(space: Space, seed: int) -> Search:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed % 2**32))
    generator = random.Random(seed)
    outcomes: dict[Route, Outcome] = {}
    best, improved_at = math.inf, 0
    while len(outcomes) < space.count and len(outcomes) - improved_at < _ROUTES_WITHOUT_GAIN:
        asked: dict[Route, optuna.Trial | None] = {}
        while len(asked) < min(_BATCH, space.count - len(outcomes)):
            route, trial = _ask_new(study, space, outcomes, asked)
            if route is None:
                route = _unseen(space, generator, {*outcomes, *asked})
            if route is None:
                break
            asked[route] = trial
        if not asked:
            return
        for (route, trial), outcome in zip(asked.items(), (yield list(asked)), strict=True):
            outcomes[route] = outcome
            if trial is not None:
                _tell(study, trial, outcome)
            if outcome.rank < best:
                best, improved_at = outcome.rank, len(outcomes)


def _ask_new(
    study: optuna.Study,
    space: Space,
    outcomes: dict[Route, Outcome],
    asked: dict[Route, optuna.Trial | None],
) -> tuple[Route, optuna.Trial] | tuple[None, None]:
    """TPE repeats itself on a discrete space, so ask until it names a new route."""
    for _ in range(_REPEATS_BEFORE_RANDOM):
        trial = study.ask()
        route = _suggest(trial, space)
        if route not in outcomes and route not in asked:
            return route, trial
        study.tell(trial, state=optuna.trial.TrialState.FAIL)
    return None, None


def _suggest(trial: optuna.Trial, space: Space) -> Route:
    index = trial.suggest_categorical("product", range(len(space.products)))
    product = space.products[index]
    values = []
    for axis in product.axes:
        name = f"{index}/{axis.knob.name}"
        if isinstance(axis.choices, range):
            values.append(str(trial.suggest_int(name, axis.choices[0], axis.choices[-1])))
        else:
            values.append(trial.suggest_categorical(name, axis.choices))
    return product.route(values)


def _tell(study: optuna.Study, trial: optuna.Trial, outcome: Outcome) -> None:
    trial.set_constraint("gate", 0.0 if outcome.eligible else 1.0)
    study.tell(trial, math.inf if outcome.cost is None else outcome.cost)


def _unseen(space: Space, generator: random.Random, seen: set[Route]) -> Route | None:
    for _ in range(_REPEATS_BEFORE_RANDOM):
        product = generator.choice(space.products)
        if (route := product[generator.randrange(product.count)]) not in seen:
            return route
    return next((route for route in space if route not in seen), None)


STRATEGY = Strategy(_search)
