"""Times a sweep's winner again, beside another route."""

from dataclasses import dataclass, replace

from routetune.api.documents import SCHEMA, Document, speedup_document
from routetune.api.result import WORKDIR, SweepRef, find, winner_of
from routetune.configs.errors import MachineError, NoWinnerError
from routetune.configs.values import PathLike
from routetune.evaluators.gate.criteria import Criteria
from routetune.evaluators.results import Speedup
from routetune.routes.expression import parse_route
from routetune.search.interval import speedup
from routetune.search.listening import Listener, Progress, ignore
from routetune.search.rounds import DroppedOut
from routetune.search.snapshot import Trial, figures, snapshot
from routetune.search.trials import judged
from routetune.session.records import recorded_plan
from routetune.session.session import Session, reopened
from routetune.storage.errors import StorageError
from routetune.storage.folder import WorkFolder
from routetune.storage.sweep_record import Finalist
from routetune.storage.trial_record import TrialRecord

_ROUNDS = 12
_OTHER = -1  # The other route is no trial of the sweep: it cannot become its winner.


@dataclass(frozen=True)
class Comparison:
    """A winner and another route, timed in the same rounds."""

    sweep: str
    winner: Trial
    against: Trial
    speedup: Speedup
    """Of the winner over the other route, with its 95% interval."""
    rounds: int
    notes: list[str]

    @property
    def verdict(self) -> str:
        """`faster`, `slower` or `no_difference`, said of the winner."""
        if self.speedup.is_real:
            return "faster"
        slowdown = Speedup(1 / self.speedup.estimate, 1 / self.speedup.high, 1 / self.speedup.low)
        return "slower" if slowdown.is_real else "no_difference"

    def to_json(self) -> Document:
        return {
            "schema": SCHEMA,
            "sweep": self.sweep,
            "verdict": self.verdict,
            "speedup": speedup_document(self.speedup),
            "winner": _side(self.winner),
            "against": _side(self.against),
            "rounds": self.rounds,
            "notes": self.notes,
        }


def compare(
    sweep: SweepRef = None,
    *,
    against: str = "default",
    workdir: PathLike = WORKDIR,
    on_progress: Listener = ignore,
) -> Comparison:
    """Time the winner afresh beside the default route, or another. The sweep is not changed."""
    folder = WorkFolder.at(workdir)
    with folder.ledger() as ledger:
        record = find(ledger, sweep)
        trials = ledger.trials(record.id)
        winner = winner_of(record, trials)
        route = parse_route(against, recorded_plan(record).catalog)
        known = next((t for t in trials if t.route == route), TrialRecord(_OTHER, route))
        other = replace(known.unmeasured(), id=_OTHER)
        with reopened(record, folder) as (plan, executor):
            if not folder.engines.is_intact(winner.engine_sha256):
                raise StorageError("The winner's engine is missing or damaged. Run `tune resume`.")
            session = Session(record.id, plan, folder, ledger, executor)
            try:
                return _compare(record.id, session, plan.criteria, winner, other, on_progress)
            finally:
                session.drop_new_engines()


def _compare(
    sweep: str,
    session: Session,
    criteria: Criteria,
    winner: TrialRecord,
    other: TrialRecord,
    listener: Listener,
) -> Comparison:
    def say(doing: str) -> None:
        listener(Progress(doing))

    *_, other = session.evaluator(say).build_and_gate([other])
    if other.failure:
        raise NoWinnerError(
            f"There is no engine for {other.route} to compare with: {other.failure.reason}."
        )
    other = judged(other, criteria)
    rounds = session.rounds([winner, other], say)
    try:
        costs = rounds.play_until(_ROUNDS)
    except DroppedOut as dropped:
        raise MachineError(f"The comparison broke off, at {dropped}.") from None
    return Comparison(
        sweep,
        _as_timed(winner, rounds.result(winner)),
        _as_timed(other, rounds.result(other)),
        speedup(costs[other.id], costs[winner.id]),
        _ROUNDS,
        list(dict.fromkeys(rounds.notes)),
    )


def _as_timed(trial: TrialRecord, timed: Finalist) -> Trial:
    """The trial with the figures of these rounds, and all that they gave as its detail."""
    detail = {
        "engine_sha256": timed.engine_sha256,
        **figures(timed.speed),
        "profiles": [figures(each) for each in timed.speed.profiles] or None,
        "end_to_end_ms": timed.end_to_end_ms,
        "rounds": [
            {"latencies_ms": list(r.latencies_ms), "calls": r.calls, "median_ms": r.median_ms}
            for r in timed.rounds
        ],
    }
    return replace(snapshot(trial, timed.speed), detail=detail)


def _side(trial: Trial) -> Document:
    return {
        "route": dict(trial.route),
        "status": str(trial.status),
        "reason": trial.reason,
        "loss": trial.loss,
        "score": trial.score,
        "latency_ms": {"median": trial.median_ms, "p99": trial.p99_ms},
        "throughput_qps": trial.throughput_qps,
        "end_to_end_ms": trial.detail["end_to_end_ms"],
        "engine_sha256": trial.engine_sha256,
    }
