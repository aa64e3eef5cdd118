"""What goes into the bundle of a model in parts."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import routetune
from routetune.configs import encoding
from routetune.configs.disk import StorageError, writing
from routetune.evaluators.parts import examples
from routetune.session import parts_plan, restoring
from routetune.session.bundling import processor_files, write_bundle
from routetune.session.records import recorded_plan
from routetune.session.whole import PartSweeps
from routetune.storage import bundle
from routetune.storage.folder import WorkFolder
from routetune.storage.ledger import Ledger
from routetune.storage.manifest import PartsManifest, SourceModel
from routetune.storage.sweep_record import SweepRecord
from routetune.storage.trial_record import Trial


def write_parts_bundle(
    record: SweepRecord,
    trial: Trial,
    describe: Callable[[Trial, SweepRecord], Mapping[str, Any]],
    folder: WorkFolder,
    ledger: Ledger,
    target: Path,
) -> None:
    """Write each part's own bundle, the processor, the timed examples and the evidence."""
    whole, finals, settings = record.whole, record.finals, record.settings
    assert whole and whole.criteria.score and finals and trial.score_result
    parts = PartSweeps(record, ledger)
    choice = parts.choice(trial.route)
    are_complete = all(own.finals for own in parts.records.values())
    if choice is None or not parts.still_has(trial) or not are_complete:
        raise StorageError(
            f"A part of sweep {record.id} has changed. Run `tune resume {record.id}`."
        )
    finalist = finals.finalist(trial.id)
    manifest = PartsManifest(
        routetune=routetune.__version__,
        sweep=record.id,
        route=trial.route,
        verdict=finals.verdict,
        speedup=finalist.speedup if finalist else None,
        measurements=describe(trial, record),
        model=SourceModel(
            Path(record.model_label).name, whole.identity.model, whole.identity.weight_files
        ),
        score=whole.criteria.score.for_bundle(trial.score_result),
    )
    with writing(target), TemporaryDirectory(prefix="routetune-") as scratch:
        for name, own in parts.records.items():
            restoring.workload(own.id, recorded_plan(own), folder)
            bare = replace(own, settings=replace(own.settings, processor_folder=None))
            path = Path(scratch, bundle.part_member(name))
            write_bundle(bare, choice[name], describe(choice[name], own), folder, path)
        given = examples.Examples(Path(settings.inputs[0].path))
        recording = parts_plan.recording_of(record, folder)
        answers = [recording.answers[number] for number in recording.timed]
        examples.write(Path(scratch), (given[number] for number in recording.timed), answers)
        members = {path.name: path for path in sorted(Path(scratch).iterdir())}
        members |= processor_files(settings.processor_folder)
        bundle.write(target, encoding.to_json(manifest), members)
