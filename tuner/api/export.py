"""Writes a sweep's winner out, or another trial that passed."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from routetune.api.documents import SCHEMA, Document, profile_document, trial_document
from routetune.api.result import WORKDIR, SweepRef, find, winner_of
from routetune.configs.errors import ConfigError, NoWinnerError
from routetune.configs.values import PathLike
from routetune.evaluators import passes
from routetune.evaluators.model.fingerprint import file_sha256
from routetune.evaluators.model.specs import Profile
from routetune.formats import triton
from routetune.routes.knobs import Stage
from routetune.search import portable
from routetune.search.duplicates import with_measurements
from routetune.session import restoring
from routetune.session.bundling import parts_of, write_bundle
from routetune.session.plan import Plan
from routetune.session.records import recorded_plan
from routetune.session.targets import checked_target
from routetune.storage.folder import WorkFolder
from routetune.storage.sweep_record import SweepRecord
from routetune.storage.trial_record import Trial

FORMATS = ("engine", "onnx", "bundle", "triton")


def export(
    sweep: SweepRef = None,
    *,
    output: PathLike,
    format: str = "engine",
    trial: int | None = None,
    workdir: PathLike = WORKDIR,
) -> Path:
    """Write the winner or, by its number, another `trial` that passed the gate.

    `engine` is the very one that was measured, and `onnx` the model that it was built from. A
    `bundle` adds the evidence. For `triton`, the output is the folder of a model repository.
    """
    return Path(write_out(sweep, output, format, trial, workdir)["path"])


def write_out(
    sweep: SweepRef, output: PathLike, format: str, trial: int | None, workdir: PathLike
) -> Document:
    """Export, and return the document of `tune export --json`."""
    if format not in FORMATS:
        raise ConfigError(f"There is no format '{format}'. Choose from {', '.join(FORMATS)}.")
    folder = WorkFolder.at(workdir)
    with folder.ledger() as ledger, ExitStack() as rebuilt:
        record = find(ledger, sweep)
        trials = ledger.trials(record.id)
        if record.has_parts and format != "bundle":
            raise ConfigError(_only_as_bundle(record))
        winner = winner_of(record, trials)
        chosen = winner if trial is None else _passed(record, trials, trial)
        if trial is None and format != "bundle" and portable.bundle_only(winner):
            assert record.finals is not None
            chosen = portable.best(trials, record.finals) or winner
        _require_usable(chosen, format)
        measured = chosen
        target = checked_target(output, record, folder, is_folder=format == "triton")
        plan = recorded_plan(record)
        is_dropped = chosen.id != winner.id and not folder.engines.are_intact(chosen.stored_engines)
        if is_dropped and format != "onnx":
            chosen = rebuilt.enter_context(restoring.engine(record, measured, folder, ledger))
        if format == "engine":
            folder.engines.export(str(chosen.engine_sha256), target)
        elif format == "onnx":
            restoring.copy_model(record.id, plan, chosen, folder, ledger, target)
        elif format == "bundle":
            write_bundle(record, chosen, trial_document, folder, ledger, target)
        else:
            restoring.workload(record.id, plan, folder)
            triton.write(plan, chosen, folder, target)
        if parts := parts_of(record, chosen, folder, ledger):
            return _parts_document(record, chosen, parts, folder, target)
        document = _document(record.id, plan, chosen, measured, folder, target, format)
        if trial is None and chosen.id != winner.id:
            document["caveats"].append(
                f"This is trial {chosen.id}, the fastest that needs no bundle. The winner "
                f"{portable.bundle_only(winner)}: export it with --format bundle."
            )
        return document


def _changes_inputs(trial: Trial) -> bool:
    """A bundle hides that from its caller. No other format can."""
    return bool(passes.changing_inputs(trial.route))


def _require_usable(trial: Trial, format: str) -> None:
    if format in ("engine", "triton") and trial.recipe and trial.recipe.has_kernels:
        raise ConfigError(
            f"Trial {trial.id} has kernels, which only a bundle can run. Add --format bundle."
        )
    if format == "triton" and _changes_inputs(trial):
        raise ConfigError(
            f"Triton cannot update a cache in place, as trial {trial.id} needs. Export a "
            "bundle, or a trial without static_cache or paged_cache."
        )


def _only_as_bundle(record: SweepRecord) -> str:
    return (
        f"Sweep {record.id} is of a model in parts, which has no one engine. Add --format bundle, "
        f"or export a part's own sweep: {', '.join(record.part_sweeps)}."
    )


def _parts_document(
    record: SweepRecord,
    trial: Trial,
    parts: Mapping[str, tuple[SweepRecord, Trial]],
    folder: WorkFolder,
    path: Path,
) -> Document:
    """The keys of any export. Those of the parts are joined, under the parts' names."""
    own = {
        name: _document(record.id, recorded_plan(sweep), each, each, folder, path, "bundle")
        for name, (sweep, each) in parts.items()
    }

    def joined(key: str) -> dict[str, str]:
        return {
            f"{name}.{k}": value for name, each in own.items() for k, value in each[key].items()
        }

    return {
        **next(iter(own.values())),
        "trial": trial.id,
        "route": dict(trial.route),
        "caveats": [caveat for each in own.values() for caveat in each["caveats"]],
        "needs": [],
        "build_settings": joined("build_settings"),
        "run_settings": joined("run_settings"),
        "shapes": profile_document(Profile({}, {}, {})),
    }


def _passed(record: SweepRecord, trials: Sequence[Trial], number: int) -> Trial:
    """The trial of this number, with the measurements of its original if it is a duplicate."""
    by_id = {trial.id: trial for trial in trials}
    if number not in by_id:
        raise ConfigError(f"Sweep {record.id} has no trial {number}. `tune show` lists them.")
    asked = by_id[number]
    original = asked if asked.duplicate_of is None else by_id[asked.duplicate_of]
    if not original.is_eligible:
        raise NoWinnerError(
            f"Trial {number} is {original.state}: {original.reason}. Only one that passed can be "
            "exported."
        )
    return with_measurements(asked, original)


def _document(
    sweep: str,
    plan: Plan,
    trial: Trial,
    measured: Trial,
    folder: WorkFolder,
    path: Path,
    format: str,
) -> Document:
    """What was written, and what running it needs."""
    assert trial.recipe is not None
    options = trial.run_options
    run_knobs = (knob for knob in plan.catalog.knobs.values() if knob.stage is Stage.RUN)
    caveats = triton.caveats(plan, options) if format == "triton" else []
    if trial.calibrated_on_generated:
        caveats.append("It was calibrated on generated samples, and may be wrong on real ones.")
    if trial.engine_sha256 != measured.engine_sha256:
        caveats.append("It was built and gated again. Its times are those of the first build.")
    if format != "bundle" and _changes_inputs(trial):
        caveats.append("Its cache is updated in place, by the inputs that docs/models.md lists.")
    needs, commands = [], []
    if format == "onnx":
        commands = plan.backend.build_commands(plan.model, trial.recipe.build_options, path)
    else:
        needs = plan.backend.engine_needs(folder.engines.path(str(trial.engine_sha256)), options)
    return {
        "schema": SCHEMA,
        "sweep": sweep,
        "trial": trial.id,
        "path": str(path),
        "format": format,
        "sha256": trial.engine_sha256 if path.is_dir() else file_sha256(path),
        "caveats": caveats,
        "backend": plan.backend.name,
        "version": plan.machine.version,
        "hardware": plan.machine.hardware,
        "driver": plan.machine.driver,
        "needs": needs,
        "rebuild": commands,
        "route": dict(trial.route),
        "build_settings": dict(trial.recipe.build_options),
        "run_settings": {knob.name: options.get(knob.name, knob.default) for knob in run_knobs},
        "shapes": profile_document(plan.model.profile),
    }
