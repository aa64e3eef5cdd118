"""Writes a sweep's winner out."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from routetune.configs import values
from routetune.configs.errors import ConfigError, MachineError
from routetune.configs.settings import Settings
from routetune.evaluators.model.fingerprint import file_sha256
from routetune.routes.knobs import Stage
from routetune.search.rig import Rig, workload_of
from routetune.search.stages import Stages
from routetune.storage.engines import copy_checked
from routetune.storage.errors import StorageError
from routetune.storage.folder import WorkFolder
from routetune.storage.ledger import Ledger
from routetune.storage.records import Sweep, Trial
from routetune.verbs import bundling, triton
from routetune.verbs.reading import WORKDIR, PathLike, SweepRef, read
from routetune.verbs.reopening import prepare_workload, recorded_setup, require_unchanged
from routetune.verbs.results import SCHEMA, SweepResult
from routetune.workers.flows import complete
from routetune.workers.pool import LocalPool
from routetune.workers.tasks import TaskFailure

FORMATS = ("engine", "onnx", "bundle", "triton")


def export(
    sweep: SweepRef = None, *, output: PathLike, format: str = "engine", workdir: PathLike = WORKDIR
) -> Path:
    """Write the winner.

    `engine` is the very one that was measured, and `onnx` the model that it was built from. A
    `bundle` adds the evidence. For `triton`, the output is the folder of a model repository.
    """
    if format not in FORMATS:
        raise ConfigError(f"There is no format '{format}'. Choose from {', '.join(FORMATS)}.")
    folder = WorkFolder.at(workdir)
    with folder.ledger() as ledger:
        result = read(folder, ledger, sweep)
        winner, record = result.require_winner(), ledger.sweep(result.id)
        target = checked_target(output, record, folder, is_folder=format == "triton")
        setup = recorded_setup(record)
        if format != "engine" and not workload_of(setup, folder, record).is_ready:
            require_unchanged(record, setup)
            with LocalPool(1) as pool:
                prepare_workload(setup, folder, pool)
        if format == "engine":
            folder.engines.export(str(winner.engine_sha256), target)
        elif format == "onnx":
            _export_model(record, winner, folder, ledger, target)
        elif format == "bundle":
            bundling.write(result, record, folder, target)
        else:
            triton.write(winner, record, folder, target)
    return target


def file_target(output: PathLike, *, is_folder: bool = False) -> Path:
    try:
        target = values.path(output)
    except ValueError:
        raise ConfigError("The output path is empty. Name a file, as in -o best.plan.") from None
    if target.exists() and not target.is_file() and not is_folder:
        raise ConfigError(f"{target} is not a plain file. Name one, as in -o best.plan.")
    return target


def checked_target(
    output: PathLike, record: Sweep, folder: WorkFolder, *, is_folder: bool = False
) -> Path:
    target, settings = file_target(output, is_folder=is_folder), Settings.from_json(record.settings)
    model, weights = Path(record.settings["model"]), record.setup["info"].get("weight_files", ())
    sources: list[Path | str] = [
        model,
        *(model.parent / name for name in weights),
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
        "sha256": result.require_winner().engine_sha256 if path.is_dir() else file_sha256(path),
        "caveats": triton.caveats(setup, route) if format == "triton" else [],
        "backend": setup.backend.name,
        "route": dict(route),
        "build_settings": dict(setup.build_options(route)),
        "run_settings": {name: catalog.value(route, name) for name in run_knobs},
        "shapes": asdict(setup.info.profile),
    }
