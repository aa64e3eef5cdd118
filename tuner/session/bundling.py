"""What goes into a bundle."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import routetune
from routetune.configs import encoding
from routetune.configs.disk import StorageError, writing
from routetune.evaluators import tasks
from routetune.evaluators.data.raw.processor import PROCESSOR
from routetune.evaluators.data.raw.store import processor_files
from routetune.evaluators.data.samples.workload import Workload
from routetune.evaluators.model.fingerprint import fingerprint
from routetune.session import restoring
from routetune.session.assembling import PartSweeps
from routetune.session.plan import Plan
from routetune.session.records import recorded_plan
from routetune.session.workload import workload_of
from routetune.storage import bundle
from routetune.storage.folder import WorkFolder
from routetune.storage.ledger import Ledger
from routetune.storage.manifest import Manifest, SourceModel
from routetune.storage.sweep_record import SweepRecord
from routetune.storage.trial_record import Trial

Describe = Callable[[Trial, SweepRecord], Mapping[str, Any]]
"""Gives a trial as the JSON of `tune show` does."""


def write_bundle(
    record: SweepRecord,
    trial: Trial,
    describe: Describe,
    folder: WorkFolder,
    ledger: Ledger,
    target: Path,
) -> None:
    """Write a trial's program, its timed samples, the processor and the evidence."""
    plan = recorded_plan(record)
    restoring.workload(record.id, plan, folder)
    workload = workload_of(plan, folder)
    with writing(target), TemporaryDirectory(prefix="routetune-") as scratch:
        members = {}
        for name, (own, chosen) in parts_of(record, trial, folder, ledger).items():
            member = bundle.part_member(name)
            members[member] = Path(scratch, member)
            write_bundle(own, chosen, describe, folder, ledger, members[member])
        members = members or _engine_files(trial, folder)
        members |= _sample_files(workload)
        members |= processor_files(_processor_folder(plan, workload))
        manifest = _manifest(record, plan, workload, trial, describe(trial, record))
        bundle.write(target, encoding.to_json(manifest), members)


def parts_of(
    record: SweepRecord, trial: Trial, folder: WorkFolder, ledger: Ledger
) -> dict[str, tuple[SweepRecord, Trial]]:
    """Each part's own sweep, and the trial of it that this one is made of."""
    parts = PartSweeps(record, ledger, folder.engines)
    if not (parts.still_has(trial) and all(own.finals for own in parts.records.values())):
        raise StorageError(
            f"A part of sweep {record.id} has changed. Run `tune resume {record.id}`."
        )
    return {name: (parts.records[name], own) for name, own in parts.choice(trial.route).items()}


def _processor_folder(plan: Plan, workload: Workload) -> Path | None:
    """The workload's copy outlives the cache of exports. An older workload has none."""
    has_copy = plan.settings.processor_folder and (workload.folder / PROCESSOR).is_file()
    return workload.folder if has_copy else plan.settings.processor_folder


def _engine_files(trial: Trial, folder: WorkFolder) -> dict[str, Path]:
    assert trial.engine_sha256 is not None
    engine, *weights = folder.engines.intact_files(trial.engine_sha256)
    files = {bundle.ENGINE: engine, **{path.name: path for path in weights}}
    kernels = folder.engines.cache_path(trial.engine_sha256)
    return files | {bundle.KERNELS: kernels} if kernels.exists() else files


def _sample_files(workload: Workload) -> dict[str, Path]:
    """The timed samples, numbered from 0, and a tokenizer that came without a processor."""
    files = {path.name: path for path in workload.folder.glob(bundle.TOKENIZER)}
    for number, index in enumerate(workload.timed_indices()):
        for path in sorted(workload.folder.glob(f"{index}.*.npy")):
            files[f"{number}.{path.name.partition('.')[2]}"] = path
    return files


def _manifest(
    record: SweepRecord,
    plan: Plan,
    workload: Workload,
    trial: Trial,
    measurements: Mapping[str, Any],
) -> Manifest:
    assert record.finals is not None
    task = tasks.recognise(plan.model, _processor_folder(plan, workload), plan.settings.task)
    finalist = record.finals.finalist(trial.id)
    budget = finalist.batch_budget if finalist else None
    assert trial.accuracy is not None
    criteria = plan.criteria.for_bundle(trial.accuracy)
    return Manifest(
        routetune=routetune.__version__,
        sweep=record.id,
        route=trial.route,
        run_settings=trial.run_options,
        objective=plan.settings.objective,
        verdict=record.finals.verdict,
        speedup=finalist.speedup if finalist else None,
        measurements=measurements,
        model=SourceModel(record.model_name, plan.identity.model, plan.identity.weight_files),
        plugins={fingerprint([Path(each)]): Path(each).name for each in plan.model.plugins},
        machine=replace(plan.machine, native_knobs="", gpu_uuid=None),
        info=replace(workload.studied_info, plugins=(), task=task, batch_budget=budget),
        checks=criteria.checks,
        score=criteria.score,
    )
