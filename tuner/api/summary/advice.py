"""What to do next: ship the winner, search further, or choose under another bound."""

import math
import re
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath
from typing import Any

from routetune.api import wording
from routetune.api.summary.measured import Measured
from routetune.api.summary.model import Kind, Statement
from routetune.configs.errors import InputError
from routetune.evaluators import backends, tasks
from routetune.evaluators.backends.trt.editions import EDITIONS
from routetune.evaluators.errors import some
from routetune.evaluators.gate.thresholds import require_plausible
from routetune.search import portable
from routetune.search.trials import judged
from routetune.storage.sweep_record import Limit, SweepRecord
from routetune.storage.trial_record import Trial

_KNOBS_NAMED = 12
_VALUES_NAMED = 4
_MORE_TRIALS = 100
_WORTH_A_LARGER_LOSS = 1.05
_LARGEST_LOSS_OFFERED = 0.1
_NOTABLE_MIB = 200
_ROOM = 1.01  # For an engine that is built again, or rounds differently elsewhere.

Untried = Mapping[str, Any]
"""As `untried_document` gives it."""


def statements(measured: Measured, untried: Untried | None) -> Iterator[Statement]:
    """The command that ships the winner comes last."""
    yield from _going_on(measured, untried or {"routes": None, "values": {}})
    if measured.finals is None:
        return
    yield from _larger_loss(measured)
    if measured.winner:
        yield from _export(measured, measured.winner)
    elif not any(trial.engine_sha256 for trial in measured.trials):
        advice = backends.named(measured.sweep.machine.backend).advice_if_nothing_builds
        yield from (Statement(Kind.NOTE, text) for text in advice)


def _going_on(measured: Measured, untried: Untried) -> Iterator[Statement]:
    finals = measured.finals
    if finals is None or finals.is_outdated:
        if finals:
            state = "is running" if measured.is_running else "is not finished"
            yield Statement(Kind.NOTE, f"The search has gone on since these finals, and {state}.")
        if not measured.is_running:
            yield Statement(Kind.NEXT, "Carry on", measured.advice("resume"))
    elif finals.stopped_by:
        more = min(untried["routes"] or _MORE_TRIALS, _MORE_TRIALS)
        wider = ("--max-trials", str(len(measured.trials) + more))
        wider = ("--budget", "10m") if finals.stopped_by is Limit.BUDGET else wider
        yield from _stopped(measured, wider[0], untried)
        yield Statement(Kind.NEXT, "Search further", measured.advice("resume", wider))


def _stopped(measured: Measured, flag: str, untried: Untried) -> Iterator[Statement]:
    if measured.sweep.has_parts:
        yield Statement(Kind.NOTE, f"{flag} stopped the search. A part may have a faster route.")
        return
    left = f", with {untried['routes']:,} not tried" if untried["routes"] else ""
    tried = wording.count(len(measured.trials), "route")
    yield Statement(Kind.NOTE, f"{flag} stopped the search after {tried}{left}.")
    if changes := [f"{knob}={_alternatives(each)}" for knob, each in untried["values"].items()]:
        text = f"No route with these was tried: {some(changes, _KNOBS_NAMED)}."
        yield Statement(Kind.DETAIL, text)


def _alternatives(values: list[str]) -> str:
    shown = values if len(values) <= _VALUES_NAMED else [*values[:_VALUES_NAMED], "…"]
    return values[0] if len(values) == 1 else f"[{'|'.join(shown)}]"


def _larger_loss(measured: Measured) -> Iterator[Statement]:
    """The least widening of the gate that lets in a faster route or, with no winner, any route."""
    refused = [
        trial
        for trial in measured.trials
        if trial.status == "inaccurate" and not trial.is_unproven
        if 0 < _worst_loss(trial) <= _LARGEST_LOSS_OFFERED
        if not measured.winner or (measured.screening_lead(trial) or 0) >= _WORTH_A_LARGER_LOSS
    ]
    nearest = min(refused, key=_worst_loss, default=None)
    if nearest and not measured.sweep.has_parts and (bound := _bound_for(nearest, measured.sweep)):
        what = "drop" if bound[0] == "--max-drop" else "loss"
        text = f"Let #{nearest.id} in, if a {what} of {bound[1]} will do"
        yield Statement(Kind.NEXT, text, measured.advice("select", bound))


def _worst_loss(trial: Trial) -> float:
    """The gate also bounds it on the samples that it was not calibrated or repaired on."""
    judged_on = [each for each in (trial.accuracy, trial.held_out) if each]
    unseen = (each.score.unseen.drop for each in judged_on if each.score and each.score.unseen)
    return max((*(each.loss or 0.0 for each in judged_on), *unseen), default=0.0)


def _bound_for(trial: Trial, sweep: SweepRecord) -> tuple[str, str] | None:
    """A flag of `tune select` and its value, if the trial would pass under them."""
    assert sweep.criteria is not None
    loss = _worst_loss(trial)
    unit = 10 ** (math.floor(math.log10(loss)) - 1)
    bound = math.ceil(_ROOM * loss / unit) * unit
    name, value = (
        ("max_drop", f"{100 * bound:g}%") if sweep.criteria.score else ("threshold", f"{bound:g}")
    )
    try:
        criteria = sweep.criteria.under(sweep.settings.updated({name: value}))
        require_plausible(criteria)
    except InputError:
        return None
    return (f"--{name.replace('_', '-')}", value) if judged(trial, criteria).is_eligible else None


def _export(measured: Measured, winner: Trial) -> Iterator[Statement]:
    """A bare engine would lose what a task needs, such as its tokenizer."""
    sweep = measured.sweep
    assert sweep.plan and sweep.finals
    engine = ("-o", f"best.{backends.named(sweep.machine.backend).engine_suffix}")
    has_task = tasks.of(sweep.plan.model).calls or sweep.settings.processor_folder
    why = portable.bundle_only(winner)
    if not (has_task or why or sweep.has_parts):
        yield Statement(Kind.NEXT, "Export it", measured.advice("export", engine))
        return
    if why and not sweep.has_parts:
        yield _without_a_bundle(measured, why)
    yield from _memory_of_plans(winner, sweep.machine.backend)
    name = re.sub(r"[^\w.-]+", "-", PurePosixPath(sweep.model_name).name.removesuffix(".onnx"))
    bundle = ("--format", "bundle"), ("-o", f"{name.strip('-.') or 'model'}.bundle")
    yield Statement(Kind.NEXT, "Export it", measured.advice("export", *bundle))


def _memory_of_plans(winner: Trial, backend: str) -> Iterator[Statement]:
    """The search weighs only speed, so say what that cost."""
    each_mib = EDITIONS[backend].context_mib if backend in EDITIONS else 0
    if (extra_mib := each_mib * (winner.plans - 1)) >= _NOTABLE_MIB:
        text = (
            f"Its {winner.plans} TensorRT plans hold about {extra_mib:,} MiB more GPU memory than "
            "one would. To bound that, sweep with --max-memory."
        )
        yield Statement(Kind.NOTE, text)


def _without_a_bundle(measured: Measured, why: str) -> Statement:
    assert measured.finals is not None
    text = f"The winner {why}, so it needs a bundle."
    plain = portable.best(measured.trials, measured.finals)
    if plain is None:
        return Statement(Kind.NOTE, text)
    text += f" Other formats take #{plain.id}"
    finalist = measured.finalist(plain)
    if plain.is_default:
        text += ", the default route"
    elif finalist and finalist.speedup:
        text += f", at {wording.times(finalist.speedup.estimate)} the default route's speed"
    return Statement(Kind.NOTE, f"{text}.")
