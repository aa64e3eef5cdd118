"""What a new sweep can take over from an earlier one: its settings, and the files still here."""

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from routetune.configs.errors import InputError
from routetune.configs.flags import changed_options
from routetune.configs.option import Sent
from routetune.configs.settings import Settings
from routetune.configs.sources import is_function
from routetune.service import fields, request_files, signature
from routetune.service.request_files import Files
from routetune.storage.folder import WorkFolder
from routetune.storage.sweep_record import SweepRecord


def files_of(record: SweepRecord) -> dict[str, Files]:
    """By field, the sweep's files, where all of that field's are still in their place."""
    given = record.settings.as_given()
    found = _of_the_model(record)
    for field in fields.DATA_FILES:
        with suppress(InputError):  # A function, say. The form tells that it is left out.
            found[field] = request_files.data_files(given, field)
    return {field: files for field, files in found.items() if _are_there(files)}


def form_document(record: SweepRecord) -> dict[str, Any]:
    """The form, filled in. Its `model` is None if that cannot be used again."""
    files = files_of(record)
    model = signature.of_stored(record.plan.model) if record.plan and "model" in files else None
    settings, sizes = _with_sizes_apart(record.settings.as_given(), model)
    options: dict[str, list[str]] = {}
    left_out = []
    for option, word in changed_options(settings):
        names_code = option.kind.may_name_code and is_function(word.rpartition("=")[2])
        if option.sent is Sent.AS_TEXT and not names_code:
            options.setdefault(option.name, []).append(word)
        elif option.name not in files:
            left_out.append(fields.label(option))
    return {
        "name": record.model_name,
        "model": model,
        "options": options,
        "sizes": sizes,
        "files": {field: list(named) for field, named in files.items()},
        "left_out": list(dict.fromkeys(left_out)),
    }


def place(source: Path, target: Path, folder: WorkFolder) -> None:
    """Give a request a file of its own. Uploads never change, so two sweeps can share one."""
    if source.is_relative_to(folder.uploads) or source.is_relative_to(folder.staged):
        os.link(source, target)
    else:
        shutil.copyfile(source, target)


def _of_the_model(record: SweepRecord) -> dict[str, Files]:
    """For a checkpoint, these are its export's files."""
    settings, given = record.settings, record.settings.as_given()
    assert settings.model is not None
    weight_files = record.plan.model.weight_files if record.plan else ()
    model, weights = request_files.model_files(settings.model, weight_files)
    if len(model) == 1 and given.model != settings.model:
        model = {f"{Path(record.model_name).name}.onnx": settings.model}
    named = Path(settings.processor) if settings.processor else None
    if named and not named.is_dir():
        named = settings.processor_folder
    described = request_files.processor_files(settings.model, named)
    if not _are_there(model | weights):
        return {"processor": described} if settings.processor_folder else {}
    if settings.processor_folder:
        return {"model": model, "weights": weights, "processor": described}
    return {"model": model, "weights": weights | described}


def _are_there(files: Files) -> bool:
    return bool(files) and all(path.is_file() for path in files.values())


def _with_sizes_apart(
    settings: Settings, model: dict[str, Any] | None
) -> tuple[Settings, dict[str, str]]:
    """The settings less the sizes that have fields of their own, and those by their fields' ids."""
    sizes: dict[str, str] = {}
    dims = dict(settings.dims)
    bounds = [dict(each) for each in (settings.min_shapes, settings.shapes, settings.max_shapes)]
    _, opt, _ = bounds
    taken = set()
    for field in model["sizes"] if model else ():
        name = field["name"]
        if field["kind"] == "dim" and name in dims:
            sizes[field["id"]] = _written(dims.pop(name))
        elif field["kind"] == "value" and name in opt:
            sizes[field["id"]] = _written([at.get(name, opt[name])[field["at"]] for at in bounds])
            taken.add(name)
    low, opt, high = ({n: shape for n, shape in at.items() if n not in taken} for at in bounds)
    return replace(settings, dims=dims, min_shapes=low, shapes=opt, max_shapes=high), sizes


def _written(sizes: Sequence[int]) -> str:
    return ",".join(map(str, sizes if len(set(sizes)) > 1 else sizes[:1]))
