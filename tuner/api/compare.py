"""Times a sweep's winner again, beside another of its routes or beside an earlier winner."""

from dataclasses import replace

from routetune.api.comparison import Comparison, Scores
from routetune.api.result import WORKDIR, SweepRef, SweepResult, find, winner_of
from routetune.configs import values
from routetune.configs.disk import StorageError
from routetune.configs.errors import ConfigError, MachineError, NoWinnerError
from routetune.configs.values import PathLike
from routetune.evaluators.gate.accuracy import Accuracy
from routetune.evaluators.gate.scores.bound import DEFAULT_MAX_DROP, ScoreResult
from routetune.routes.expression import parse_route
from routetune.routes.route import Route
from routetune.search.interval import speedup
from routetune.search.listening import Listener, Progress, Say, ignore
from routetune.search.objective import Objective
from routetune.search.rounds import DroppedOut
from routetune.search.trials import judged
from routetune.session.baseline import Baseline, batch_of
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
        other = next((trial for trial in trials if trial.route == route), Trial(_OTHER, route))
        is_stored = other.accuracy is not None and folder.engines.is_intact(other.engine_sha256)
        must_build = baseline is None and not is_stored
        with reopened(record, folder, ledger, needs_source=must_build) as session:
            if not folder.engines.is_intact(winner.engine_sha256):
                raise StorageError("The winner's engine is missing or damaged. Run `tune resume`.")
            try:
                if baseline is not None:
                    earlier = _baseline(baseline, session)
                    session.adopt_engine(earlier.engine_sha256)
                    comparison = _against_baseline(session, winner, earlier, say)
                    return replace(comparison, tolerance=allowed_slowdown)
                other = _built(session, other, say) if must_build else replace(other, id=_OTHER)
                batches = (batch_of(session.plan.model, each.route) for each in (winner, other))
                return _timed(session, winner, other, _differing(*batches), say)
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


def _built(session: Session, known: Trial, say: Say) -> Trial:
    *_, other = session.evaluator(say).build_and_gate([replace(known.unmeasured(), id=_OTHER)])
    if other.failure:
        raise NoWinnerError(
            f"There is no engine for {known.route} to compare with: {other.failure.reason}."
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
    return Baseline.of_sweep(earlier, winner_of(earlier, ledger.trials(earlier.id)), folder)


def _against_baseline(session: Session, winner: Trial, baseline: Baseline, say: Say) -> Comparison:
    """Each runs at the batch size that it was tuned for, where that is all that they differ in."""
    plan = session.plan
    baseline.require_same_inputs(plan)
    batches = _differing(batch_of(plan.model, winner.route), baseline.batch)
    at_own_batch = baseline.samples_at_own_batch(session.workload) if batches else None
    if at_own_batch is None:
        baseline.require_same_shapes(plan)
        batches = None
    other = baseline.as_trial(_OTHER, batches[1] if batches else None)
    scores, notes = _scores(session, winner, baseline)
    session.device.own_workloads[_OTHER] = at_own_batch or session.workload
    comparison = _timed(session, winner, other, batches, say)
    against = replace(comparison.against, state=TrialState.ELIGIBLE)
    if scores and (ours := winner.score_result):
        theirs = ScoreResult(scores.theirs, ours.reference, ours.lower_is_better, ours.rows)
        against = replace(against, accuracy=Accuracy({}, score=theirs))
    return replace(
        comparison,
        against=against,
        baseline=baseline.name,
        is_newer=None if baseline.created is None else session.record.created > baseline.created,
        scores=scores,
        notes=[*comparison.notes, *notes],
    )


def _differing(ours: int | None, theirs: int | None) -> tuple[int, int] | None:
    return (ours, theirs) if ours and theirs and ours != theirs else None


def _timed(
    session: Session, winner: Trial, other: Trial, batches: tuple[int, int] | None, say: Say
) -> Comparison:
    rounds = session.rounds([winner, other], say)
    if batches:
        sized = zip((winner, other), batches, strict=True)
        contenders = [replace(t, route=Route({**t.route, "batch": str(n)})) for t, n in sized]
        by_rate = Objective("throughput", least_round=rounds.objective.least_round)
        rounds = replace(rounds, contenders=contenders, objective=by_rate)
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
        rounds.objective.name,
        batches,
    )


def _scores(session: Session, winner: Trial, baseline: Baseline) -> tuple[Scores | None, list[str]]:
    """With labels, the baseline is scored on this sweep's samples. Without, its record counts."""
    plan, ours = session.plan, winner.score_result
    bound = plan.criteria.score
    theirs = baseline.score if bound and baseline.score_name == bound.label else None
    why = ". That needs both sweeps to have the same --score, or this one --labels"
    is_same_samples = bool(bound and plan.settings.labels and baseline.takes_all_of(plan.model))
    if is_same_samples:
        try:
            accuracy = session.gate(baseline.as_trial(_OTHER))
        except JobFailure as failure:
            raise MachineError(f"{baseline.name} could not be scored: {failure}.") from None
        theirs = accuracy.score.value if accuracy.score else None
        why = f", since the baseline's {accuracy.fault}"
    if bound is None or ours is None or theirs is None:
        return None, [f"Accuracy was not compared{why}."]
    allowed = DEFAULT_MAX_DROP if bound.max_drop is None else bound.max_drop
    return Scores(
        bound.label, ours.value, theirs, ours.lower_is_better, allowed, is_same_samples
    ), []
