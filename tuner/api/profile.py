"""Where the time goes, layer by layer, and how much of it the device makes unavoidable."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from routetune.api.documents import SCHEMA, Document
from routetune.api.result import WORKDIR, SweepRef, find, winner_of
from routetune.configs.atomic import replacing
from routetune.configs.errors import MachineError
from routetune.configs.values import PathLike
from routetune.evaluators.analysis.roofline import Peaks, Roofline, Work
from routetune.evaluators.backends.results import Layer
from routetune.search.listening import Listener, Progress, ignore
from routetune.session.profiling import Profiler
from routetune.session.session import reopened
from routetune.storage.folder import WorkFolder
from routetune.storage.sweep_record import SweepRecord
from routetune.storage.trial_record import DEFAULT_TRIAL, Trial
from routetune.workers.executor import JobFailure


@dataclass(frozen=True)
class LayerTimes:
    """One trial's layers."""

    trial: Trial
    layers: list[Layer]
    """In the order in which they run."""
    work: Sequence[Work | None]
    """For each layer. None for one that covers no node, such as a change of layout."""
    peaks: Peaks | None

    @property
    def floors(self) -> list[Roofline | None]:
        """For each layer, the least time that its work could take, where that is known."""
        return [self.peaks.roofline(work) if self.peaks and work else None for work in self.work]

    def to_json(self) -> Document:
        """One side of `tune profile --json`."""
        rooflines, work = self.floors, self.work
        known = [roofline.ms for roofline in rooflines if roofline]
        return {
            "route": dict(self.trial.route),
            "latency_ms": self.trial.median_ms,
            "total_ms": sum(layer.time_ms for layer in self.layers),
            "floor_ms": sum(known) if known else None,
            "layers": [_layer(*each) for each in zip(self.layers, work, rooflines, strict=True)],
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
        """The document of `tune profile --json`."""
        return {
            "schema": SCHEMA,
            "sweep": self.sweep,
            "winner": self.winner.to_json(),
            "default": self.default.to_json() if self.default else None,
            "of_a_rebuild": True,
            "peaks": asdict(self.winner.peaks) if self.winner.peaks else None,
            "notes": list(self.notes),
        }


def profile(
    sweep: SweepRef = None, *, workdir: PathLike = WORKDIR, on_progress: Listener = ignore
) -> Breakdown:
    """Build the two routes again with profiling on, time each layer, and give it its roofline.

    The result is kept for the sweep's report.
    """
    folder = WorkFolder.at(workdir)
    with folder.ledger() as ledger:
        record = find(ledger, sweep)
        trials = ledger.trials(record.id)
        winner = winner_of(record, trials)
        with reopened(record, folder, ledger) as session:
            profiler = Profiler(session, lambda doing: on_progress(Progress(doing)))
            chosen = [trial for trial in trials if trial.id in (DEFAULT_TRIAL, winner.id)]
            times = _measure(record, chosen, profiler)
            notes = tuple(profiler.notes)
            breakdown = Breakdown(record.id, times[winner.id], times.get(DEFAULT_TRIAL), notes)
            with replacing(_kept_at(folder, record)) as draft:
                draft.write_text(json.dumps(breakdown.to_json()))
    return breakdown


def last_profile(folder: WorkFolder, record: SweepRecord) -> Document | None:
    """The document of the last `tune profile` of this sweep's present winner, if there was one."""
    try:
        document: Document = json.loads(_kept_at(folder, record).read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    return document


def _kept_at(folder: WorkFolder, record: SweepRecord) -> Path:
    winner = record.finals.winner if record.finals else None
    return folder.logs(record.id) / f"profile-{winner}.json"


def _measure(
    record: SweepRecord, trials: Sequence[Trial], profiler: Profiler
) -> dict[int, LayerTimes]:
    """The layers of those trials that ran in the finals."""
    assert record.finals is not None
    measured = []
    timed: list[tuple[Layer, Work | None]] = []
    for trial in trials:
        if record.finals.finalist(trial.id) is None:
            continue
        try:
            layers, work = profiler.layers(trial)
        except JobFailure as failure:
            raise MachineError(f"{trial.route} could not be profiled: {failure}.") from None
        measured.append((record.as_timed_last(trial), layers, work))
        timed += zip(layers, work, strict=True)
    peaks = profiler.peaks(timed, trials[-1].id)
    return {trial.id: LayerTimes(trial, layers, work, peaks) for trial, layers, work in measured}


def _layer(layer: Layer, work: Work | None, roofline: Roofline | None) -> Document:
    return {
        "name": layer.name,
        "time_ms": layer.time_ms,
        "floor_ms": roofline.ms if roofline else None,
        "gap_ms": max(0.0, layer.time_ms - roofline.ms) if roofline else None,
        "bound": roofline.bound if roofline else None,
        "operations": dict(work.operations) if work else None,
        "moved_bytes": work.moved_bytes if work else None,
        "nodes": list(layer.nodes),
    }
