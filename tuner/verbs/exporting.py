"""Writes a sweep's winner out."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from routetune.configs import values
from routetune.configs.errors import ConfigError, MachineError
from routetune.evaluators.model.fingerprint import file_sha256
from routetune.routes.knobs import Stage
from routetune.search.rig import Rig, workload_of
from routetune.search.stages import Stages
from routetune.storage.engines import copy_checked
from routetune.storage.errors import StorageError
from routetune.storage.folder import WorkFolder
from routetune.storage.ledger import Ledger
from routetune.storage.records import Sweep, Trial
from routetune.verbs.reading import WORKDIR, PathLike, SweepRef, read
from routetune.verbs.reopening import prepare_workload, recorded_setup, require_unchanged
from routetune.verbs.results import SCHEMA, SweepResult
from routetune.workers.flows import complete
from routetune.workers.pool import LocalPool
from routetune.workers.tasks import TaskFailure

FORMATS = ("engine", "onnx")


def export(
    sweep: SweepRef = None, *, output: PathLike, format: str = "engine", workdir: PathLike = WORKDIR
) -> Path:
    """Write the winner: the very `engine` that was measured, or the `onnx` it was built from."""
    if format not in FORMATS:
        raise ConfigError(f"There is no format '{format}'. Choose from {', '.join(FORMATS)}.")
    folder = WorkFolder.at(workdir)
    with folder.ledger() as ledger:
        result = read(folder, ledger, sweep)
        winner, record = result.require_winner(), ledger.sweep(result.id)
        target = checked_target(output, record, folder)
        if format == "engine":
            folder.engines.export(str(winner.engine_sha256), target)
        else:
            _export_model(record, winner, folder, ledger, target)
    return target


def checked_target(output: PathLike, record: Sweep, folder: WorkFolder) -> Path:
    try:
        target = values.path(output)
    except ValueError:
        raise ConfigError("The output path is empty. Name a file, as in -o best.plan.") from None
    if target.is_dir() or (target.exists() and not target.is_file()):
        raise ConfigError(f"{target} is not a plain file. Name one, as in -o best.plan.")
    setup = recorded_setup(record)
    settings, model = setup.settings, setup.model
    sources: list[Path | str] = [
        model,
        *(model.parent / name for name in setup.info.weight_files),
        *settings.plugins,
    ]
    for source in (*settings.inputs, *settings.reference, *settings.calibration):
        sources += filter(None, (source.path, *source.files.values()))
    if target.resolve() in [Path(path).resolve() for path in sources] or folder.owns(target):
        raise ConfigError(
            f"Writing {target} would destroy a file that the sweep needs. Choose another."
        )
    return target


def _export_model(
    record: Sweep, winner: Trial, folder: WorkFolder, ledger: Ledger, target: Path
) -> None:
    """Rewriting is deterministic, so the model is made again, and checked by hash."""
    setup = recorded_setup(record)
    require_unchanged(record, setup)
    with folder.writer(record.id), LocalPool(1) as pool:
        if not workload_of(setup, folder).is_ready:
            prepare_workload(setup, folder, pool)
        try:
            model = complete(
                pool, Stages(Rig(record.id, setup, folder, ledger, pool)).remake(winner)
            )
        except TaskFailure as failure:
            raise MachineError(f"The winner's model could not be written: {failure}.") from None
        if model.sha256 != winner.detail["model_sha256"]:
            raise StorageError(
                "Rewriting no longer gives the model that was measured: routetune or onnx has "
                "changed. Export the engine, or sweep again in a new --workdir."
            )
        if not copy_checked(model.files, model.sha256, target):
            raise MachineError(f"{target} did not read back as it was written. Check the disk.")


def describe(result: SweepResult, path: Path, format: str, workdir: PathLike) -> dict[str, Any]:
    """What was written, and how to run it as it was measured."""
    with WorkFolder.at(workdir).ledger() as ledger:
        setup = recorded_setup(ledger.sweep(result.id))
    route, catalog = result.require_winner().route, setup.catalog
    run_knobs = (knob.name for knob in catalog.knobs.values() if knob.stage is Stage.RUN)
    return {
        "schema": SCHEMA,
        "sweep": result.id,
        "path": str(path),
        "format": format,
        "sha256": file_sha256(path),
        "backend": setup.backend.name,
        "route": dict(route),
        "build_settings": dict(setup.build_options(route)),
        "run_settings": {name: catalog.value(route, name) for name in run_knobs},
        "shapes": asdict(setup.info.profile),
    }
