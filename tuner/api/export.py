"""Writes a sweep's winner out."""

from pathlib import Path

from routetune.api.documents import SCHEMA, Document, profile_document, trial_document
from routetune.api.result import WORKDIR, SweepRef, find, winner_of
from routetune.configs.errors import ConfigError, MachineError
from routetune.configs.values import PathLike
from routetune.evaluators.model.fingerprint import file_sha256
from routetune.formats import triton
from routetune.routes.knobs import Stage
from routetune.session.bundling import write_bundle
from routetune.session.plan import Plan
from routetune.session.records import recorded_plan, require_still_holds
from routetune.session.session import Session
from routetune.session.targets import checked_target
from routetune.session.workload import prepare_workload, workload_of
from routetune.storage.engines import copy_checked
from routetune.storage.errors import StorageError
from routetune.storage.folder import WorkFolder
from routetune.storage.ledger import Ledger
from routetune.storage.trial_record import TrialRecord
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
        record = find(ledger, sweep)
        winner = winner_of(record, ledger.trials(record.id))
        target = checked_target(output, record, folder, is_folder=format == "triton")
        plan = recorded_plan(record)
        if format == "engine":
            folder.engines.export(str(winner.engine_sha256), target)
        elif format == "onnx":
            _export_model(record.id, plan, winner, folder, ledger, target)
        elif format == "bundle":
            _restore_workload(record.id, plan, folder)
            write_bundle(record, winner, trial_document(winner, record), folder, target)
        else:
            _restore_workload(record.id, plan, folder)
            triton.write(plan, winner, folder, target)
    return target


def describe(sweep: SweepRef, path: Path, format: str, workdir: PathLike) -> Document:
    """The document of `tune export --json`: what was written, and what running it needs."""
    folder = WorkFolder.at(workdir)
    with folder.ledger() as ledger:
        record = find(ledger, sweep)
        winner = winner_of(record, ledger.trials(record.id))
    assert winner.recipe is not None
    plan = recorded_plan(record)
    run_knobs = (knob for knob in plan.catalog.knobs.values() if knob.stage is Stage.RUN)
    caveats = triton.caveats(plan, winner.run_options) if format == "triton" else []
    if winner.calibrated_on_generated:
        caveats.append("It was calibrated on generated samples, and may be wrong on real ones.")
    needs = []
    if format != "onnx":
        engine = folder.engines.path(str(winner.engine_sha256))
        needs = plan.backend.engine_needs(engine, winner.run_options)
    return {
        "schema": SCHEMA,
        "sweep": record.id,
        "path": str(path),
        "format": format,
        "sha256": winner.engine_sha256 if path.is_dir() else file_sha256(path),
        "caveats": caveats,
        "backend": plan.backend.name,
        "version": plan.machine.version,
        "hardware": plan.machine.hardware,
        "driver": plan.machine.driver,
        "needs": needs,
        "route": dict(winner.route),
        "build_settings": dict(winner.recipe.build_options),
        "run_settings": {k.name: winner.run_options.get(k.name, k.default) for k in run_knobs},
        "shapes": profile_document(plan.model.profile),
    }


def _restore_workload(sweep: str, plan: Plan, folder: WorkFolder) -> None:
    if not workload_of(plan, folder).is_ready:
        require_still_holds(sweep, plan, plan.machine)
        with LocalPool(1) as pool:
            prepare_workload(plan, folder, pool)


def _export_model(
    sweep: str, plan: Plan, winner: TrialRecord, folder: WorkFolder, ledger: Ledger, target: Path
) -> None:
    """A model that is not stored is made again from its recipe, and checked by its hash."""
    sha256 = str(winner.model_sha256)
    if folder.models.has(sha256) and copy_checked(folder.models.files(sha256), sha256, target):
        return
    require_still_holds(sweep, plan, plan.machine)
    _restore_workload(sweep, plan, folder)
    with folder.writer(sweep), LocalPool(1) as pool:
        try:
            model = Session(sweep, plan, folder, ledger, pool).model_of(winner)
        except TaskFailure as failure:
            raise MachineError(f"The winner's model could not be written: {failure}.") from None
        if model.sha256 != sha256:
            raise StorageError(
                "The winner's model is not stored, and rewriting no longer gives the one that was "
                "measured: routetune or onnx has changed. Export the engine, or sweep again in a "
                "new --workdir."
            )
        if not copy_checked(model.files, sha256, target):
            raise MachineError(f"{target} did not read back as it was written. Check the disk.")
