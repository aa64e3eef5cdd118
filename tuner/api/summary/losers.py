"""One short reason for each kind of loser. An eligible finalist has its row instead."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from routetune.api import wording
from routetune.api.summary import rows
from routetune.api.summary.measured import Measured, named
from routetune.api.summary.model import Kind, Statement
from routetune.search import threads
from routetune.storage.trial_record import Trial

_LONGEST_REASON = 130
_WORTH_TIMING_AGAIN = 1.05
# What is said of the routes of each kind, in this order. Those marked are shown with an example.
_KINDS = {
    "screened": ("screened no faster than the winner", False),
    "overlooked": ("screened faster than the winner, but missed the finals", False),
    "threads": ("only added a thread count, which a busy CPU cannot judge", False),
    "inaccurate": ("failed the gate", True),
    "unproven": ("could not win, being calibrated on generated samples", False),
    "violation": ("broke a limit", True),
    "failed": ("could not be built or run", True),
    "crashed": ("crashed", True),
    "timed_out": ("timed out", True),
    "duplicate": ("gave the same engine as another", False),
}


def statements(measured: Measured) -> Iterator[Statement]:
    """Every finished trial is counted here or is an eligible finalist, and never both."""
    if measured.finals is None:
        return
    yield from _of_finalists(measured)
    by_kind = defaultdict(list)
    favoured = threads.only_adding_threads(measured.trials) if measured.finals.was_busy else set()
    for trial in measured.trials:
        if trial.state.is_finished and not (trial.is_eligible and measured.finalist(trial)):
            by_kind[_kind(measured, trial, favoured)].append(trial)
    for kind in (kind for kind in _KINDS if kind in by_kind):
        yield _of_kind(measured, kind, by_kind[kind])


def _kind(measured: Measured, trial: Trial, favoured: set[int]) -> str:
    if trial.is_eligible:
        if rows.result(measured, trial) != rows.NOT_IN_THE_FINALS:
            return "screened"
        return "threads" if trial.id in favoured else "overlooked"
    if trial.violation and trial.reason == trial.violation:
        return "violation"
    return "unproven" if trial.status == "inaccurate" and trial.is_unproven else trial.status


def _of_kind(measured: Measured, kind: str, trials: Sequence[Trial]) -> Statement:
    what, has_example = _KINDS[kind]
    text = f"{wording.count(len(trials), 'route')} {what}"
    first = min(trials, key=_most_telling_first)
    if kind == "overlooked":
        is_going_on = measured.finals and measured.finals.is_outdated
        again = measured.advice("compare", ("--against", wording.route(first.route)))
        return Statement(Kind.LOSERS, f"{text}.", None if is_going_on else again)
    if not has_example:
        return Statement(Kind.LOSERS, f"{text}.")
    reason = _shortened(measured.without_paths(_without_place(first)))
    which = f"{text}, such as {named(first)}" if len(trials) > 1 else f"{named(first)} {what}"
    return Statement(Kind.LOSERS, f"{which}: {reason}")


def _most_telling_first(trial: Trial) -> tuple[bool, float, float, int]:
    """The default route, then the one that came nearest to passing, then the fastest."""
    loss = trial.loss if trial.status == "inaccurate" else 0
    return (
        not trial.is_default,
        math.inf if loss is None else loss,
        trial.cost or 0,
        len(trial.route),
    )


def _without_place(trial: Trial) -> str:
    """Its reason, less where its worst value is."""
    reason = trial.reason or ""
    for accuracy in filter(None, (trial.accuracy, trial.held_out)):
        for place in accuracy.places.values():
            reason = reason.removesuffix(f": {place}")
    return reason


def _shortened(reason: str) -> str:
    is_long = len(reason) > _LONGEST_REASON
    return (
        f"{reason[:_LONGEST_REASON].rsplit(' ', 1)[0]} …" if is_long else f"{reason.rstrip('.')}."
    )


def _of_finalists(measured: Measured) -> Iterator[Statement]:
    """What a finalist's row has no room for."""
    finals, winner = measured.finals, measured.winner
    if finals is None or winner is None:
        return
    if finals.displaced is not None:
        other = measured.by_id[finals.displaced]
        losses = f"{wording.loss(other.loss)} against {wording.loss(winner.loss)}"
        text = f"#{other.id} is at most 2% faster than the winner, and its loss is {losses}."
        yield Statement(Kind.NOTE, text)
    finalists = (measured.by_id[each.id] for each in finals.finalists)
    tied = [trial for trial in finalists if rows.result(measured, trial) == rows.TIE]
    ahead = min(tied, key=measured.lag, default=None)
    if ahead and 1 / measured.lag(ahead) >= _WORTH_TIMING_AGAIN:
        text = f"The rounds were too noisy to tell whether #{ahead.id} is faster than the winner."
        again = measured.advice("compare", ("--against", wording.route(ahead.route)))
        yield Statement(Kind.NOTE, text, again)
