"""The settings of a trtexec command line, with the flags that depend on the model worked in."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from routetune.api.knobs import on_offer
from routetune.configs.atomic import new_folder
from routetune.configs.encoding import digest
from routetune.configs.errors import ConfigError
from routetune.configs.settings import Settings, make_settings
from routetune.evaluators.model.fingerprint import fingerprint
from routetune.formats.trtexec_flags import PRECISIONS, CommandLine
from routetune.formats.trtexec_values import io_types
from routetune.routes import expression
from routetune.routes.knobs import Catalog
from routetune.storage.folder import WorkFolder
from routetune.workers.executor import job
from routetune.workers.source_jobs import run_here

_NO_SEARCH = "Without --tuneBuildRoutes, nothing else is tried. `tune sweep` tries all that suits."


def settings_for(
    command: CommandLine, options: Mapping[str, object], folder: WorkFolder
) -> Settings:
    """The sweep that a command asks for. `options` replace its own."""
    settings = make_settings(None, {**command.options, **options})
    if settings.model is None:
        raise ConfigError("No model is given. Name a file, as in --onnx=model.onnx.")
    for flag in ("saveEngine", "tuningCacheFile", "timingCacheFile"):
        if (
            flag in command.flags
            and Path(command.flags[flag]).resolve() == settings.model.resolve()
        ):
            raise ConfigError(f"--{flag} would overwrite the model. Choose another file.")
    settings = _noting(settings, *command.notes)
    return _with_precisions(_with_io_types(settings, command, folder), command)


@job("changing the model's input and output types")
def _retyped(
    path: Path, inputs: tuple[str | None, ...], outputs: tuple[str | None, ...], store: Path
) -> tuple[Path, list[str]]:
    """Write the model with other input and output types. Return it, and what changed."""
    from routetune.evaluators.model import files
    from routetune.evaluators.model.io_types import retype

    model = files.load(path)
    changed = retype(model, inputs, outputs)
    if not changed:
        return path, []
    weights = [path.parent / name for name in files.weight_files(model)]
    home = store / digest(fingerprint([path, *weights]), path.name, changed)
    if not home.is_dir():
        with new_folder(home) as draft:
            files.save(model, draft / path.name)
    return home / path.name, changed


def _with_io_types(settings: Settings, command: CommandLine, folder: WorkFolder) -> Settings:
    inputs, outputs = (
        io_types(command.flags[flag]) if flag in command.flags else ()
        for flag in ("inputIOFormats", "outputIOFormats")
    )
    if not any((*inputs, *outputs)):
        return settings
    assert settings.model is not None
    model, changed = run_here(_retyped(settings.model, inputs, outputs, folder.prepared), settings)
    if not changed:
        return settings
    note = f"Every route starts from a copy of {settings.model} with {', '.join(changed)}."
    return _noting(replace(settings, model=model), note)


def _with_precisions(settings: Settings, command: CommandLine) -> Settings:
    """Each route of the expression is built in the precisions that the flags allow."""
    flags = [flag for flag in PRECISIONS if flag in command.flags]
    allowed: list[str] = []
    notes: list[str] = []
    if flags:
        _, offered = on_offer(settings)
        searched = expression.parse(settings.routes, offered).knobs if settings.routes else []
        if any(knob.name == "precision" for knob in searched):
            named = ", ".join(f"--{flag}" for flag in flags)
            return _noting(settings, f"The route expression sets the precision, not {named}.")
        allowed, notes = _allowed(flags, offered)
    factor = f"precision=[{'|'.join(allowed or ['fp32'])}]"
    if settings.routes is None:
        return _noting(replace(settings, routes=factor), *notes, _NO_SEARCH)
    routes = f"{factor} ({settings.routes})" if allowed else settings.routes
    return _noting(replace(settings, routes=routes), *notes)


def _allowed(flags: list[str], offered: Catalog) -> tuple[list[str], list[str]]:
    """The precisions to try, and a note on each flag that adds none."""
    knob = offered.knobs["precision"]
    allowed, notes = [], []
    for flag in flags:
        # `--best` means what the device is good at. A named precision is tried if it can be.
        usable = knob.values if flag == "best" else (*knob.values, *knob.on_request)
        added = [value for value in PRECISIONS[flag] if value in usable]
        allowed += added
        if not added:
            why = offered.refusals.get(f"precision={PRECISIONS[flag][0]}", "it suits none here")
            notes.append(f"Nothing comes of --{flag}: {why}.")
    return list(dict.fromkeys(allowed)), notes


def _noting(settings: Settings, *notes: str) -> Settings:
    return replace(settings, notes=(*settings.notes, *notes))
