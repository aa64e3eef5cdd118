"""Keeps models that were uploaded ahead of their settings, until a sweep takes them."""

import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from routetune.configs.disk import writing
from routetune.configs.errors import InputError
from routetune.evaluators.model import layout
from routetune.service.request_files import Files

_KEPT_S = 3600
_MOST_KEPT = 8


class NotStagedError(InputError):
    """The model has expired, or another sweep has taken it."""


class Staging:
    """A folder with a folder for each model and its weights. It starts empty."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        shutil.rmtree(folder, ignore_errors=True)

    def keep(self, model: Path, key: str) -> str:
        """Take the folder that a model is in, and return the name to ask for it by."""
        first, *_ = layout.onnx_files(model)
        with writing(self.folder):
            self.folder.mkdir(exist_ok=True)
            first.parent.rename(self.folder / key).touch()
        self.expire()
        return f"{key}/{first.name}"

    @contextmanager
    def lent(self, name: str) -> Iterator[dict[str, Files]]:
        """Give a model's files, by field. If the request then fails, they are kept for the next."""
        match = re.fullmatch(r"([0-9a-f]{16})/([^/\0]+)", name)
        if match is None or not (self.folder / name).is_file():
            raise NotStagedError("The server no longer has that upload. Send the model again.")
        folder = self.folder / match[1]
        model = layout.files_in(folder).values() or [self.folder / name]
        others = (path for path in folder.rglob("*") if path.is_file() and path not in model)
        weights = {path.relative_to(folder).as_posix(): path for path in others}
        yield {"model": {path.name: path for path in model}, "weights": weights}
        shutil.rmtree(folder, ignore_errors=True)

    def expire(self) -> None:
        """Delete those that have waited an hour, and the oldest beyond a few."""
        ages_s = {path: time.time() - path.stat().st_mtime for path in self.folder.glob("*")}
        for place, path in enumerate(sorted(ages_s, key=ages_s.__getitem__)):
            if place >= _MOST_KEPT or ages_s[path] > _KEPT_S:
                shutil.rmtree(path, ignore_errors=True)
