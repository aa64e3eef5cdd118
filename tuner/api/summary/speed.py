"""Who won, by how much, and where the gain comes from."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from routetune.api import wording
from routetune.api.steps import Step, steps_to
from routetune.api.summary.measured import Measured
from routetune.api.summary.model import Kind, Statement
from routetune.api.wording import figure
from routetune.evaluators import tasks
from routetune.routes.build_variance import BuildVariance
from routetune.search.finals import MOST_REQUEST_ROUNDS
from routetune.storage.sweep_record import Finalist, Finals, SweepRecord, Verdict
from routetune.storage.trial_record import DEFAULT_TRIAL, Speed, Trial


def headline(measured: Measured) -> str:
    """The verdict in one line."""
    finals, winner = measured.finals, measured.winner
    if finals is None:
        state = "is running" if measured.is_running else "has not finished"
        return f"This sweep {state}, so there is no winner yet."
    if winner is None:
        return "No engine is eligible."
    is_unfinished = finals.stopped_by is not None or finals.is_outdated
    if finals.verdict is not Verdict.DEFAULT_STANDS:
        return f"Winner{' so far' * is_unfinished}: {wording.brief_route(winner.route)}"
    if len(measured.trials) == 1 and not measured.sweep.has_parts:
        return "The default route stands only because no other route was tried."
    if is_unfinished:
        return "The default route stands so far."
    if finals.displaced is not None:
        return "The default route stands."
    return "The default route stands: no route that passed is clearly faster."


def statements(measured: Measured) -> Iterator[Statement]:
    """The winner's speed, all from the finals."""
    finals, winner = measured.finals, measured.winner
    if finals and winner and (finalist := measured.finalist(winner)):
        yield from (Statement(Kind.SPEED, text) for text in _gain(finals))
        yield from _of_the_task(measured, winner)
        details = (*_figures(measured, finalist), *_origin(measured, finals, winner))
        yield from (Statement(Kind.DETAIL, text) for text in details)
    for part in measured.sweep.parts:
        text = f"The {part.name} took {part.share:.0%} of the time as given."
        own = measured.advice("show")
        yield Statement(Kind.DETAIL, text, replace(own, sweep=part.sweep) if part.sweep else None)


def task_figures(sweep: SweepRecord, trial: Trial, speed: Speed) -> Mapping[str, float]:
    """What the task makes of each profile's figures, if it has several."""
    if sweep.plan is None or not speed.profiles:
        return {}
    batch = int(trial.route["batch"]) if "batch" in trial.route else None
    medians, rates = zip(*((p.median_ms, p.throughput_qps) for p in speed.profiles), strict=True)
    return tasks.of(sweep.plan.model).figures(sweep.plan.model, batch, medians, rates)


def _gain(finals: Finals) -> Iterator[str]:
    if finals.verdict is Verdict.DEFAULT_INELIGIBLE:
        yield "The default route is not eligible, so this is the best route that is."
    if finals.speedup is None or finals.verdict is Verdict.DEFAULT_STANDS:
        return
    whose = ""
    if gain := finals.request_speedup:
        sureness = wording.interval(gain, min(finals.rounds, MOST_REQUEST_ROUNDS))
        times, whose = wording.times(gain.estimate), "The engine alone: "
        yield f"{times} the default route's speed from raw input to answer ({sureness})"
    sureness = wording.interval(finals.speedup, finals.rounds)
    yield f"{whose}{wording.times(finals.speedup.estimate)} the default route's speed ({sureness})"


def _of_the_task(measured: Measured, winner: Trial) -> Iterator[Statement]:
    """The task's own figures. The winner's requests are timed again after the rounds."""
    sweep = measured.sweep
    assert sweep.plan is not None
    task = tasks.of(sweep.plan.model)
    for trial in {each.id: each for each in (winner, measured.by_id[DEFAULT_TRIAL])}.values():
        if (finalist := measured.finalist(trial)) is None:
            continue
        text = task.describe({**task_figures(sweep, trial, finalist.speed), **finalist.requests})
        if text and trial is winner:
            yield Statement(Kind.SPEED, text)
        elif text:
            when = ", timed at another moment" if finalist.requests else ""
            yield Statement(Kind.DETAIL, f"The default route{when}: {text}")


def _figures(measured: Measured, finalist: Finalist) -> Iterator[str]:
    sweep, speed = measured.sweep, finalist.speed
    assert sweep.plan and sweep.finals
    what = "From raw data to text, a sample of the median length" if sweep.has_parts else "A call"
    text = f"{what} takes {figure(speed.median_ms)} ms (p99 {figure(speed.p99_ms)} ms)"
    # A CPU makes no copies. On a GPU, they may take less time than the rounds can tell.
    has_copies = sweep.machine.device != "cpu" and not sweep.has_parts
    if has_copies and finalist.end_to_end_ms > speed.median_ms:
        text += f", and {figure(finalist.end_to_end_ms)} ms with copies"
    yield f"{text}."
    default = sweep.finals.finalist(DEFAULT_TRIAL) if finalist.id != DEFAULT_TRIAL else None
    for number, own in enumerate(speed.profiles):
        profile = sweep.plan.model.profiles[number]
        text = f"{profile.name} (weight {profile.weight:g}): {figure(own.median_ms)} ms"
        if default:
            text += f", default route {figure(default.speed.profiles[number].median_ms)} ms"
        yield text


def _origin(measured: Measured, finals: Finals, winner: Trial) -> Iterator[str]:
    steps = steps_to(winner, measured.trials, finals)
    if len(steps) > 1:
        yield f"Earned by: {', then '.join(map(_step, steps))}"
    if finals.build_variance:
        yield _on_build_variance(
            finals.build_variance, steps[-1] if finals.speedup and steps else None
        )


def _step(step: Step) -> str:
    assert step.speedup is not None
    label = "build variance" if step.is_luck else wording.brief_route(step.route)
    return f"{label} {wording.times(step.speedup)}"


def _on_build_variance(variance: BuildVariance, rest: Step | None) -> str:
    """How much builds differ, and whether the winner owes its gain to that or to its knobs."""
    if not variance.is_measured:
        return (
            "Builds of one route differ by chance, and there were too few to measure that. "
            "Add rebuild=[1..4] to --routes."
        )
    spread = f"Builds differ by {variance.spread:.1%} by chance, as {variance.builds} of them show."
    if rest is None:
        return spread
    if not rest.route:
        return f"{spread} Each of the winner's changes does more than that."
    which = "The winner's other changes" if variance.credits else "The winner's changes"
    if not rest.is_luck:
        return f"{spread} {which} do more than that together, but were not told apart."
    return (
        f"{spread} {which} are not shown to do anything. Ship the engine that was timed: a new "
        "build of the route may be slower."
    )
