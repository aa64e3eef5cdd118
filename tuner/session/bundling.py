"""What goes into a bundle."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import routetune
from routetune.configs import encoding
from routetune.configs.disk import StorageError
from routetune.evaluators.data.raw.processor import PROCESSOR, TOKENIZER
from routetune.evaluators.gate.criteria import Check
from routetune.evaluators.model.fingerprint import fingerprint
from routetune.session.records import recorded_plan
from routetune.session.workload import workload_of
from routetune.storage import bundle
from routetune.storage.folder import WorkFolder
from routetune.storage.manifest import Manifest, SourceModel
from routetune.storage.sweep_record import SweepRecord
from routetune.storage.trial_record import Trial


def write_bundle(
    record: SweepRecord,
    trial: Trial,
    measurements: Mapping[str, Any],
    folder: WorkFolder,
    target: Path,
) -> None:
    """Write a trial's engine and kernels, one sample, and the evidence."""
    assert record.finals is not None and trial.engine_sha256 is not None
    plan = recorded_plan(record)
    engine, *weights = folder.engines.intact_files(trial.engine_sha256)
    members = {bundle.ENGINE: engine, **{path.name: path for path in weights}}
    kernels = folder.engines.cache_path(trial.engine_sha256)
    if kernels.exists():
        members[bundle.KERNELS] = kernels
    workload = workload_of(plan, folder)
    for path in sorted(workload.folder.glob(f"{workload.timed_index()}.*.npy")):
        members["0." + path.name.partition(".")[2]] = path
    members |= processor_files(plan.settings.processor_folder)
    if bundle.TOKENIZER not in members and (workload.folder / bundle.TOKENIZER).exists():
        members[bundle.TOKENIZER] = workload.folder / bundle.TOKENIZER
    finalist = record.finals.finalist(trial.id)
    bound = plan.criteria.score
    manifest = Manifest(
        routetune=routetune.__version__,
        sweep=record.id,
        route=trial.route,
        run_settings=trial.run_options,
        objective=plan.settings.objective,
        verdict=record.finals.verdict,
        speedup=finalist.speedup if finalist else None,
        measurements=measurements,
        model=SourceModel(plan.model_path.name, plan.identity.model, plan.identity.weight_files),
        plugins={fingerprint([Path(each)]): Path(each).name for each in plan.model.plugins},
        machine=replace(plan.machine, native_knobs="", gpu_uuid=None),
        info=replace(plan.model, plugins=()),
        checks=tuple(map(_without_code, plan.criteria.checks)),
        score=bound.for_bundle(trial.score_result) if bound and trial.score_result else None,
    )
    bundle.write(target, encoding.to_json(manifest), members)


def processor_files(folder: Path | None) -> dict[str, Path]:
    """The members that a sweep's processor adds to its bundle."""
    if folder is None:
        return {}
    if not (folder / PROCESSOR).is_file():
        raise StorageError(f"The model's processor is gone from {folder}. Run the sweep again.")
    return {name: folder / name for name in (PROCESSOR, TOKENIZER) if (folder / name).is_file()}


def _without_code(check: Check) -> Check:
    """The user's own metric is only named: a bundle must not choose code to run."""
    _, colon, function = check.metric.name.rpartition(":")
    return replace(check, metric=replace(check.metric, name=colon + function))
