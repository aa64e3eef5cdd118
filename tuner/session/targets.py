"""Checks the paths that commands are asked to write."""

import itertools
from pathlib import Path

from routetune.configs import values
from routetune.configs.errors import ConfigError
from routetune.configs.values import PathLike
from routetune.session.identity import source_files
from routetune.storage.folder import WorkFolder
from routetune.storage.sweep_record import SweepRecord


def file_target(output: PathLike, *, is_folder: bool = False) -> Path:
    """The absolute path, if a file can be written there."""
    try:
        target = values.path(output)
    except ValueError:
        raise ConfigError("The output path is empty. Name a file, as in -o best.plan.") from None
    if target.exists() and not target.is_file() and not is_folder:
        raise ConfigError(f"{target} is not a plain file. Name one, as in -o best.plan.")
    return target


def checked_target(
    output: PathLike, record: SweepRecord, folder: WorkFolder, *, is_folder: bool = False
) -> Path:
    """The same, if writing it would destroy nothing that the sweep needs."""
    target = file_target(output, is_folder=is_folder)
    if target.resolve() in _sources(record) or folder.owns(target):
        raise ConfigError(
            f"Writing {target} would destroy a file that the sweep needs. Choose another."
        )
    return target


def _sources(record: SweepRecord) -> set[Path]:
    settings = record.settings
    assert settings.model is not None
    paths: list[Path | str | None] = [settings.model, settings.labels, *settings.plugins]
    if record.plan:
        paths += itertools.chain(*source_files(settings.model, record.plan.model))
    given = settings.as_given()
    paths += [given.labels, *(source.path for source in (*given.inputs, *given.calibration))]
    for source in (*settings.inputs, *settings.reference, *settings.calibration):
        paths += [source.path, *source.files.values()]
    return {Path(path).resolve() for path in paths if path}
