"""Where the time goes, layer by layer, in the winner and in the default route."""

from dataclasses import asdict, dataclass
from typing import Any

from routetune.configs.errors import MachineError
from routetune.evaluators.results import Layer
from routetune.search.progress import Listener, Progress, ignore
from routetune.search.rig import Rig
from routetune.search.stages import Stages
from routetune.storage.folder import WorkFolder
from routetune.storage.records import Trial
from routetune.verbs.reading import WORKDIR, PathLike, SweepRef, read
from routetune.verbs.reopening import reopened
from routetune.verbs.results import SCHEMA
from routetune.workers.device_jobs import TimeLayers
from routetune.workers.flows import Flow, complete, step
from routetune.workers.tasks import TaskFailure


@dataclass(frozen=True)
class LayerTimes:
    trial: Trial
    layers: list[Layer]
    """In the order in which they run."""

    def to_json(self) -> dict[str, Any]:
        return {
            "route": dict(self.trial.route),
            "latency_ms": self.trial.median_ms,
            "total_ms": sum(layer.time_ms for layer in self.layers),
            "layers": [asdict(layer) for layer in self.layers],
        }


@dataclass(frozen=True)
class Breakdown:
    sweep: str
    winner: LayerTimes
    default: LayerTimes | None
    """None if the default route did not run."""

    def to_json(self) -> dict[str, Any]:
        sides = {
            "winner": self.winner.to_json(),
            "default": self.default and self.default.to_json(),
        }
        return {"schema": SCHEMA, "sweep": self.sweep, **sides}


def profile(
    sweep: SweepRef = None, *, workdir: PathLike = WORKDIR, on_progress: Listener = ignore
) -> Breakdown:
    """Build the two routes again with profiling on, and time each layer."""
    folder = WorkFolder.at(workdir)
    with folder.ledger() as ledger:
        result = read(folder, ledger, sweep)
        winner, times = result.require_winner(), {}
        with reopened(ledger.sweep(result.id), folder, ledger) as rig:
            for trial in (t for t in result.trials if t.id in (0, winner.id) and t.median_ms):
                on_progress(Progress(f"Profiling {trial.route}"))
                try:
                    times[trial.id] = LayerTimes(trial, complete(rig.executor, layers(rig, trial)))
                except TaskFailure as failure:
                    raise MachineError(f"{trial.route} could not be profiled: {failure}.") from None
    return Breakdown(result.id, times[winner.id], times.get(0))


def layers(rig: Rig, trial: Trial) -> Flow[list[Layer]]:
    setup = rig.setup
    model = yield from Stages(rig).remake(trial)
    options = {**setup.build_options(trial.route), **setup.run_options(trial.route)}
    scratch = rig.scratch / f"profile-{trial.id}"
    job = TimeLayers(setup.backend, model.path, options, rig.workload, scratch)
    return (yield from step(rig.task(job, trial)))
