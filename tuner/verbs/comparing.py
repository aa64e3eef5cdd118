"""Times a sweep's winner again, beside another route."""

from dataclasses import dataclass, replace
from typing import Any

from routetune.configs.errors import MachineError
from routetune.routes.expression import parse_route
from routetune.search import retention
from routetune.search.finals import LOOKS
from routetune.search.interval import Speedup, speedup
from routetune.search.mending import mend
from routetune.search.progress import Listener, Progress, ignore
from routetune.search.rig import Rig
from routetune.search.rounds import DroppedOut, Rounds
from routetune.search.stages import Stages
from routetune.search.wave import judge
from routetune.storage.errors import StorageError
from routetune.storage.folder import WorkFolder
from routetune.storage.records import Trial
from routetune.verbs.errors import NoWinnerError
from routetune.verbs.reading import WORKDIR, PathLike, SweepRef, read
from routetune.verbs.reopening import recorded_setup, reopened
from routetune.verbs.results import SCHEMA
from routetune.workers.flows import complete
from routetune.workers.tasks import TaskFailure

_ROUNDS = sorted(LOOKS)[1]
_OTHER = -1  # The other route is no trial of the sweep: it cannot become its winner.


@dataclass(frozen=True)
class Comparison:
    sweep: str
    winner: Trial
    against: Trial
    speedup: Speedup
    """Of the winner over the other route, with its 95% interval."""
    rounds: int
    notes: list[str]

    @property
    def verdict(self) -> str:
        if self.speedup.is_real:
            return "faster"
        slowdown = Speedup(1 / self.speedup.estimate, 1 / self.speedup.high, 1 / self.speedup.low)
        return "slower" if slowdown.is_real else "no_difference"

    def to_json(self) -> dict[str, Any]:
        def side(trial: Trial) -> dict[str, Any]:
            return {
                "route": dict(trial.route),
                "status": str(trial.status),
                "reason": trial.reason,
                "loss": trial.loss,
                "latency_ms": {"median": trial.median_ms, "p99": trial.p99_ms},
                "throughput_qps": trial.throughput_qps,
                "end_to_end_ms": trial.detail["end_to_end_ms"],
                "engine_sha256": trial.engine_sha256,
            }

        return {
            "schema": SCHEMA,
            "sweep": self.sweep,
            "verdict": self.verdict,
            "speedup": vars(self.speedup),
            "winner": side(self.winner),
            "against": side(self.against),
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
        result = read(folder, ledger, sweep)
        winner, record = result.require_winner(), ledger.sweep(result.id)
        route = parse_route(against, recorded_setup(record).catalog)
        known = next((t for t in result.trials if t.route == route), Trial(_OTHER, route))
        other = replace(known.afresh(), id=_OTHER)
        with reopened(record, folder, ledger) as rig:
            if not folder.engines.is_intact(winner.engine_sha256):
                raise StorageError("The winner's engine is missing or damaged. Run `tune resume`.")
            stages = Stages(rig)
            try:
                return _compare(rig, stages, winner, other, on_progress)
            finally:
                retention.drop_engines(ledger, folder.engines, stages.built, of=None)


def _compare(
    rig: Rig, stages: Stages, winner: Trial, other: Trial, listener: Listener
) -> Comparison:
    def say(doing: str) -> None:
        listener(Progress(doing))

    try:
        if rig.setup.repairs_itself(other.route) and not other.detail:
            other = mend(rig, stages, other, frozenset(), None, say)
        say(f"Building and gating {other.route}")
        other = complete(rig.executor, stages.build(other, other.kept_nodes))
        accuracy, _ = complete(rig.executor, stages.gate(other))
    except TaskFailure as failure:
        raise NoWinnerError(
            f"There is no engine for {other.route} to compare with: {failure}."
        ) from None
    other = replace(other, loss=accuracy.loss, losses=accuracy.losses, reason=accuracy.fault)
    other = judge(other, rig.setup.criteria)
    rounds = Rounds(rig, [winner, other], say)
    try:
        costs = rounds.play_until(_ROUNDS)
    except DroppedOut as dropped:
        raise MachineError(f"The comparison broke off, at {dropped}.") from None
    winner, other = (replace(rounds.measured(t), detail=rounds.to_json(t)) for t in (winner, other))
    notes = list(dict.fromkeys(rounds.notes))
    return Comparison(
        rig.sweep, winner, other, speedup(costs[_OTHER], costs[winner.id]), _ROUNDS, notes
    )
