"""Puts a trtexec tuning cache in the ledger, as history that has yet to be measured here."""

from pathlib import Path

from routetune.api.result import WORKDIR, SweepResult, read
from routetune.configs.errors import ConfigError
from routetune.configs.values import PathLike
from routetune.formats import trtexec_cache, trtexec_history
from routetune.storage.folder import WorkFolder


def import_cache(path: PathLike, *, workdir: PathLike = WORKDIR, **options: object) -> SweepResult:
    """Read a cache in. `options` replace the recorded command's, as `model` must if it moved."""
    cache = trtexec_cache.read(Path(path))
    settings = trtexec_history.settings_of(cache).updated(options)
    if settings.model is None:
        raise ConfigError(f"{path} names no model. Give it with --model.")
    record = trtexec_history.record_of(cache, Path(path).expanduser().absolute(), settings)
    folder = WorkFolder.at(workdir)
    with folder.ledger(create=True) as ledger:
        ledger.save(record, trtexec_history.trials_of(cache))
        return read(folder, ledger, record.id)
