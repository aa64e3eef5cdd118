"""Where the time goes, layer by layer, in the winner and in the default route."""

from dataclasses import dataclass

from routetune.api.documents import SCHEMA, Document
from routetune.api.result import WORKDIR, SweepRef, find, winner_of
from routetune.configs.errors import MachineError
from routetune.configs.values import PathLike
from routetune.evaluators.results import Layer
from routetune.search.listening import Listener, Progress, ignore
from routetune.search.snapshot import Trial, snapshot
from routetune.session.session import Session, reopened
from routetune.storage.folder import WorkFolder
from routetune.storage.trial_record import DEFAULT_TRIAL
from routetune.workers.tasks import TaskFailure


@dataclass(frozen=True)
class LayerTimes:
    """One trial's layers."""

    trial: Trial
    layers: list[Layer]
    """In the order in which they run."""

    def to_json(self) -> Document:
        return {
            "route": dict(self.trial.route),
            "latency_ms": self.trial.median_ms,
            "total_ms": sum(layer.time_ms for layer in self.layers),
            "layers": [
                {"name": layer.name, "time_ms": layer.time_ms, "nodes": list(layer.nodes)}
                for layer in self.layers
            ],
        }


@dataclass(frozen=True)
class Breakdown:
    """The layers of a sweep's winner, and of its default route."""

    sweep: str
    winner: LayerTimes
    default: LayerTimes | None
    """None if the default route did not run."""
    notes: tuple[str, ...] = ()

    def to_json(self) -> Document:
        return {
            "schema": SCHEMA,
            "sweep": self.sweep,
            "winner": self.winner.to_json(),
            "default": self.default.to_json() if self.default else None,
            "notes": list(self.notes),
        }


def profile(
    sweep: SweepRef = None, *, workdir: PathLike = WORKDIR, on_progress: Listener = ignore
) -> Breakdown:
    """Build the two routes again with profiling on, and time each layer."""
    folder = WorkFolder.at(workdir)
    times: dict[int, LayerTimes] = {}
    notes = []
    with folder.ledger() as ledger:
        record = find(ledger, sweep)
        trials = ledger.trials(record.id)
        winner = winner_of(record, trials)
        assert record.finals is not None
        with reopened(record, folder) as (plan, executor):
            session = Session(record.id, plan, folder, ledger, executor)
            for trial in trials:
                finalist = record.finals.finalist(trial.id)
                if finalist is None or trial.id not in (DEFAULT_TRIAL, winner.id):
                    continue
                on_progress(Progress(f"Profiling {trial.route}"))
                try:
                    model = session.model_of(trial)
                    layers = session.time_layers(trial, model)
                except TaskFailure as failure:
                    raise MachineError(f"{trial.route} could not be profiled: {failure}.") from None
                times[trial.id] = LayerTimes(snapshot(trial, finalist.speed), layers)
                if model.sha256 != trial.model_sha256:
                    notes.append(f"Rewriting {trial.route} now gives another model, shown here.")
    return Breakdown(record.id, times[winner.id], times.get(DEFAULT_TRIAL), tuple(notes))
