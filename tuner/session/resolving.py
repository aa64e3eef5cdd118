"""Turns a hub id, a checkpoint and raw data into an ONNX file and samples, before the plan."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from routetune.configs.disk import writing
from routetune.configs.errors import ConfigError
from routetune.configs.settings import Settings
from routetune.evaluators import tasks
from routetune.evaluators.checkpoints import contents
from routetune.evaluators.checkpoints.contents import Checkpoint
from routetune.evaluators.data.raw import kinds
from routetune.evaluators.data.raw.processor import PROCESSOR
from routetune.evaluators.model import layout
from routetune.evaluators.model.companions import document
from routetune.evaluators.model.fingerprint import sample_files
from routetune.search.listening import Say
from routetune.session import hub, parts
from routetune.session.repository import cache_folder
from routetune.storage.folder import WorkFolder
from routetune.workers.source_jobs import (
    export_checkpoint,
    prepare_raw_data,
    run_here,
    vet_checkpoint,
)


@contextmanager
def resolved(
    settings: Settings,
    folder: WorkFolder,
    say: Say,
    *,
    takes_parts: bool = True,
    is_onnx: bool = False,
) -> Iterator[Settings]:
    """Give settings that name only ONNX and tensors. Meanwhile `tune clean` spares the samples.

    A model that `is_onnx` is never taken for a checkpoint, whose loading could run code.
    """
    if settings.given is not None or (settings.model is None and settings.hub is None):
        yield settings
        return
    if settings.task:
        tasks.named(settings.task)  # A mistyped one is refused before any download.
    has_raw_data = _has_raw_data(settings)
    # Its export has all of the model, such as the pooling that a published ONNX file lacks.
    prefers_checkpoint = has_raw_data and contents.can_export()
    if settings.model is None:
        say("Fetching the model")
    settings = hub.fetched(
        settings, prefers_checkpoint=prefers_checkpoint, vet=partial(_vet, settings)
    )
    given, processor = named_processor(settings)
    settings = given if is_onnx else _as_onnx(given, prefers_checkpoint, say)
    if settings.has_parts and not takes_parts:
        names = ", ".join(map(str, layout.files_in(Path(str(settings.model))).values()))
        raise ConfigError(f"This model is in parts, and this takes one file. Name one: {names}.")
    if settings.has_parts:
        parts.require_suitable(settings, has_raw_data=_is_all_raw(settings))
    if not (has_raw_data or processor):
        yield settings if settings == given else replace(settings, given=given)
        return
    say("Preparing the samples")
    processors = (processor,) if processor else _beside(settings)
    with folder.active():
        settings = run_here(prepare_raw_data(settings, processors, folder.prepared), settings)
        yield replace(settings, given=given)


@contextmanager
def resolved_for_now(settings: Settings) -> Iterator[Settings]:
    """The same, for a command that writes nothing into the work folder and takes one file."""
    with (
        tempfile.TemporaryDirectory() as scratch,
        resolved(
            settings, WorkFolder.at(scratch), lambda doing: None, takes_parts=False
        ) as settings,
    ):
        yield settings


def saved_module(model: Any, example_inputs: object) -> Any:
    """The file of a program, for an `nn.Module`. Any other model is returned as it is."""
    torch = sys.modules.get("torch")  # Whoever has a module has imported it.
    if torch is None or not isinstance(model, torch.nn.Module):
        if example_inputs is not None:
            raise ConfigError("example_inputs is for a torch.nn.Module. For a file, give `inputs`.")
        return model
    if example_inputs is None:
        raise ConfigError("A module must be traced. Add example_inputs=(x,), as you would call it.")
    from routetune.evaluators.checkpoints import modules

    programs = cache_folder() / "programs"
    with writing(programs):
        return modules.save(model, example_inputs, programs)


def _has_raw_data(settings: Settings) -> bool:
    """A mistyped path is refused now, and not after an export that takes minutes."""
    sources = (*settings.inputs, *settings.calibration)
    for source in sources:
        if source.path and not Path(source.path).exists():
            sample_files(Path(source.path))  # It says so.
    return any(kinds.is_raw(source, settings.labels) for source in sources)


def _is_all_raw(settings: Settings) -> bool:
    sources = (*settings.inputs, *settings.calibration)
    return all(kinds.is_raw(source, settings.labels) for source in sources)


def named_processor(settings: Settings) -> tuple[Settings, Path | None]:
    """The settings, and the folder here of the processor that they name, if they name one."""
    if settings.processor is None:
        return settings, None
    if settings.processor.startswith("hf:"):
        return hub.fetched_processor(settings)
    if not Path(settings.processor).is_dir():
        raise ConfigError(
            f"--processor {settings.processor} is not a folder. Name the one that holds "
            "tokenizer.json or preprocessor_config.json, or write hf:OWNER/NAME."
        )
    return settings, Path(settings.processor)


def _beside(settings: Settings) -> tuple[Path, ...]:
    """Repositories keep their ONNX files in a folder of that name, and the processor above it."""
    assert settings.model is not None
    folder = layout.folder_of(settings.model)
    return (folder, folder.parent) if folder.name == "onnx" else (folder,)


def _as_onnx(settings: Settings, prefers_checkpoint: bool, say: Say) -> Settings:
    model = settings.model
    assert model is not None
    if model.name in contents.WEIGHTS and model.is_file():
        return _exported(settings, Checkpoint.at(model.parent), say)
    if model.suffix.lower() == contents.PROGRAM and model.is_file():
        return _at_example_shapes(_exported(settings, Checkpoint.at(model), say))
    if not model.is_dir():
        return settings
    paths = sorted([*model.glob("*"), *model.glob("onnx/*")])
    listed = [path.relative_to(model).as_posix() for path in paths]
    is_named_checkpoint = str(settings.hub).endswith(contents.WEIGHTS)
    if chosen_parts := hub.choose_parts(
        listed, is_named_checkpoint if settings.hub else prefers_checkpoint
    ):
        notes = () if settings.hub else (f"The model is {', '.join(chosen_parts)} of {model}.",)
        return replace(
            settings, model=(model / chosen_parts[0]).parent, notes=(*settings.notes, *notes)
        )
    chosen = hub.choose(str(model), None, listed, prefers_checkpoint or bool(settings.hub))
    if chosen in contents.WEIGHTS:
        return _exported(settings, Checkpoint.at(model), say)
    note = f"The model is {chosen} of {model}."
    return replace(settings, model=model / chosen, notes=(*settings.notes, note))


def _at_example_shapes(settings: Settings) -> Settings:
    """A program is timed at the shapes of its example, unless the user says otherwise."""
    assert settings.model is not None
    asked = (settings.dims, settings.shapes, settings.opt_shapes, settings.profiles)
    if settings.inputs or any(asked):
        return settings
    example = document(settings.model.with_name(contents.EXAMPLE_SHAPES))
    return replace(settings, shapes={name: tuple(shape) for name, shape in example.items()})


def _vet(settings: Settings, folder: Path) -> None:
    checkpoint = Checkpoint.at(folder)
    _require_library(checkpoint)
    needs_own_processor = _has_raw_data(settings) and not settings.processor
    run_here(vet_checkpoint(checkpoint, needs_own_processor, settings.task), settings)


def _require_library(checkpoint: Checkpoint) -> None:
    if not contents.can_export(checkpoint.library):
        raise ConfigError(
            f"{checkpoint.path} is a checkpoint, and exporting it needs PyTorch and the "
            "model's library. In routetune's folder, run pip install '.[torch]'."
        )


def _exported(settings: Settings, checkpoint: Checkpoint, say: Say) -> Settings:
    exports = cache_folder() / "exports"
    target = exports / checkpoint.key()
    if not target.is_dir():
        _require_library(checkpoint)
        say("Exporting the checkpoint to ONNX, which is done once")
        with writing(exports):
            exports.mkdir(parents=True, exist_ok=True)
        run_here(export_checkpoint(checkpoint, target), settings)
    notes = contents.notes_of(target)
    return replace(
        settings,
        model=target if layout.files_in(target) else target / contents.MODEL,
        processor_folder=target if (target / PROCESSOR).is_file() else None,
        notes=(*settings.notes, *notes),
    )
