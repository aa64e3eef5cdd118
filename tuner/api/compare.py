"""Times a sweep's winner again, beside another of its routes or beside an earlier winner."""

from dataclasses import replace

from routetune.api.comparison import Comparison
from routetune.api.result import WORKDIR, SweepRef, SweepResult, find, winner_of
from routetune.configs import values
from routetune.configs.disk import StorageError
from routetune.configs.errors import ConfigError, MachineError, NoWinnerError
from routetune.configs.values import PathLike
from routetune.evaluators.gate.accuracy import Accuracy
from routetune.evaluators.gate.scores.bound import DEFAULT_MAX_DROP, ScoreResult, relative_drop
from routetune.routes.expression import parse_route
from routetune.routes.route import Route
from routetune.search.interval import speedup
from routetune.search.listening import Listener, Progress, Say, ignore
from routetune.search.rounds import DroppedOut
from routetune.search.trials import judged
from routetune.session.baseline import Baseline
from routetune.session.records import recorded_plan, require_one_file
from routetune.session.session import Session, reopened
from routetune.storage.folder import WorkFolder
from routetune.storage.states import TrialState
from routetune.storage.trial_record import Trial
from routetune.workers.executor import JobFailure

_ROUNDS = 12
_DEFAULT_TOLERANCE = 0.05
_OTHER = -1  # The other engine is no trial of the sweep: it cannot become its winner.


def compare(
    sweep: SweepRef = None,
    *,
    against: str = "default",
    baseline: SweepResult | PathLike | None = None,
    tolerance: str | float | None = None,
    workdir: PathLike = WORKDIR,
    on_progress: Listener = ignore,
) -> Comparison:
    """Time the winner afresh beside a route, or a `baseline` sweep or bundle. Nothing is changed.

    Against a baseline, the result's `regressions` say how the winner is really worse.
    """
    allowed_slowdown = _allowed_slowdown(against, baseline, tolerance)

    def say(doing: str) -> None:
        on_progress(Progress(doing))

    folder = WorkFolder.at(workdir)
    with folder.ledger() as ledger:
        record = find(ledger, sweep)
        trials = ledger.trials(record.id)
        winner = winner_of(record, trials)
        require_one_file(record)
        route = parse_route(against, recorded_plan(record).catalog)
        with reopened(record, folder, ledger) as session:
            if not folder.engines.is_intact(winner.engine_sha256):
                raise StorageError("The winner's engine is missing or damaged. Run `tune resume`.")
            try:
                if baseline is None:
                    other = _built(session, route, trials, say)
                    return _timed(session, winner, other, say)
                earlier = _baseline(baseline, session)
                session.adopt_engine(earlier.engine_sha256)
                earlier.require_same_work(session.plan)
                comparison = _timed(session, winner, earlier.as_trial(_OTHER), say)
                comparison = _with_scores(comparison, session, winner, earlier)
                return _with_speed(comparison, allowed_slowdown)
            finally:
                session.drop_new_engines()


def _allowed_slowdown(against: str, baseline: object, tolerance: object) -> float:
    if baseline is not None and against != "default":
        raise ConfigError("Both --against and --baseline are given. Keep one.")
    if tolerance is None:
        return _DEFAULT_TOLERANCE
    if baseline is None:
        raise ConfigError("--tolerance is for a comparison with --baseline. Add that.")
    return values.for_flag("--tolerance", values.drop, tolerance)


def _built(session: Session, route: Route, trials: list[Trial], say: Say) -> Trial:
    known = next((trial for trial in trials if trial.route == route), Trial(_OTHER, route))
    *_, other = session.evaluator(say).build_and_gate([replace(known.unmeasured(), id=_OTHER)])
    if other.failure:
        raise NoWinnerError(
            f"There is no engine for {route} to compare with: {other.failure.reason}."
        )
    return judged(other, session.plan.criteria)


def _baseline(named: SweepResult | PathLike, session: Session) -> Baseline:
    """Text that could be a sweep's id is taken for one, unless there is such a file."""
    folder, ledger = session.folder, session.ledger
    if not isinstance(named, SweepResult):
        path = values.for_flag("--baseline", values.path, named)
        if path.is_file() or not str(named).isalnum():
            return Baseline.of_bundle(path, session.plan, session.scratch, folder.engines)
        named = str(named)
    earlier = find(ledger, named)
    if earlier.id == session.id:
        raise ConfigError(f"Sweep {session.id} is its own baseline. Name the other sweep first.")
    return Baseline.of_sweep(earlier, winner_of(earlier, ledger.trials(earlier.id)), folder.engines)


def _timed(session: Session, winner: Trial, other: Trial, say: Say) -> Comparison:
    rounds = session.rounds([winner, other], say)
    try:
        costs = rounds.play_until(_ROUNDS)
    except DroppedOut as dropped:
        raise MachineError(f"The comparison broke off, at {dropped}.") from None
    ours, theirs = rounds.result(winner), rounds.result(other)
    return Comparison(
        session.id,
        replace(winner, speed=ours.speed),
        replace(other, speed=theirs.speed),
        speedup(costs[other.id], costs[winner.id]),
        (ours.end_to_end_ms, theirs.end_to_end_ms),
        _ROUNDS,
        list(dict.fromkeys(rounds.notes)),
    )


def _with_speed(comparison: Comparison, allowed_slowdown: float) -> Comparison:
    slowdown = comparison.slowdown
    if slowdown.low <= 1 or slowdown.estimate <= 1 + allowed_slowdown:
        return comparison
    allowed = f"{100 * allowed_slowdown:.3g}%"
    slower = f"it takes {slowdown.estimate:.2f}× as long, and {allowed} more is allowed"
    return replace(comparison, regressions=(slower, *comparison.regressions))


def _with_scores(
    comparison: Comparison, session: Session, winner: Trial, baseline: Baseline
) -> Comparison:
    """With labels, the baseline is scored on this sweep's samples. Without, its record counts."""
    bound, ours = session.plan.criteria.score, winner.score_result
    theirs = baseline.score if bound and baseline.score_name == bound.label else None
    note = (
        "Accuracy was not compared. That needs both sweeps to have a --score, or this one --labels."
    )
    if bound and session.plan.settings.labels:
        try:
            accuracy = session.gate(baseline.as_trial(_OTHER))
        except JobFailure as failure:
            raise MachineError(f"{baseline.name} could not be scored: {failure}.") from None
        theirs = accuracy.score.value if accuracy.score else None
        note = f"Accuracy was not compared, since the baseline's {accuracy.fault}."
    against = replace(comparison.against, state=TrialState.ELIGIBLE)
    comparison = replace(comparison, against=against, baseline=baseline.name)
    if bound is None or ours is None or theirs is None:
        return replace(comparison, notes=[*comparison.notes, note])
    scored = Accuracy(
        {}, score=ScoreResult(theirs, ours.reference, ours.lower_is_better, ours.rows)
    )
    comparison = replace(comparison, against=replace(against, accuracy=scored))
    allowed = DEFAULT_MAX_DROP if bound.max_drop is None else bound.max_drop
    drop = relative_drop(ours.value, theirs, ours.lower_is_better)
    if round(drop, 9) <= allowed:
        return comparison
    worse = (
        f"its {bound.label} of {ours.value:.4g} is {100 * drop:.3g}% worse than {theirs:.4g}, and "
        f"{100 * allowed:.3g}% is allowed"
    )
    return replace(comparison, regressions=(worse,))
