"""The table of routes. A row's result follows from the figures beside it."""

import math

from routetune.api import wording
from routetune.api.summary.measured import Measured
from routetune.api.summary.model import Row
from routetune.evaluators.backends.results import LEAST_GAIN
from routetune.storage.trial_record import Trial

TIE = "no clear difference"
NOT_IN_THE_FINALS = "not in the finals"
_ORDER = ("eligible", "inaccurate", "failed", "crashed", "timed_out", "duplicate", "pending")


def rows(measured: Measured) -> list[Row]:
    """The winner, the other finalists, and then the rest by how near they came."""

    def place(trial: Trial) -> tuple[bool, float, int, float, int]:
        finalist = measured.finalist(trial)
        final = measured.cost(trial, finalist.speed) if finalist else math.inf
        screened = measured.cost(trial, trial.speed) if trial.speed else math.inf
        return trial is not measured.winner, final, _ORDER.index(trial.status), screened, trial.id

    return [_row(measured, trial) for trial in sorted(measured.trials, key=place)]


def result(measured: Measured, trial: Trial) -> str:
    """Why a trial won or lost, in a few words."""
    if trial is measured.winner:
        return "winner"
    if not trial.is_eligible or measured.winner is None:
        return trial.status.replace("_", " ")
    if measured.finalist(trial):
        return _in_the_finals(measured, trial)
    lead = measured.screening_lead(trial)
    if lead is None or lead >= LEAST_GAIN:
        return NOT_IN_THE_FINALS
    return "slower in screening" if 1 / lead >= LEAST_GAIN else "tied in screening"


def _in_the_finals(measured: Measured, trial: Trial) -> str:
    finalist, lag = measured.finalist(trial), measured.lag(trial)
    assert measured.finals and finalist
    if trial.id == measured.finals.displaced:
        return "less accurate"
    if trial.id in measured.finals.outrun and lag < LEAST_GAIN:  # Its time does not say why.
        return "slower on your samples"
    # The verdict's own interval, which is the wider, judges any pair that has the default route.
    if measured.winner and measured.winner.is_default and finalist.speedup:
        is_noise = finalist.speedup.high >= 1
    else:
        is_noise = not trial.is_default and finalist.lag is not None and finalist.lag.low <= 1
    return TIE if is_noise or lag < LEAST_GAIN else f"{wording.times(lag)} slower"


def _row(measured: Measured, trial: Trial) -> Row:
    finalist = measured.finalist(trial)
    return Row(
        trial.id,
        wording.brief_route(trial.route),
        "winner" if trial is measured.winner else trial.status,
        measured.figure(trial, finalist.speed) if finalist else None,
        measured.figure(trial, trial.speed) if trial.speed else None,
        trial.loss,
        trial.score,
        result(measured, trial),
        measured.without_paths("; ".join(filter(None, (trial.reason, *trial.notes)))),
    )
