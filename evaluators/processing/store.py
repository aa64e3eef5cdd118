"""Writes folders whole or not at all."""

import hashlib
import os
import secrets
import shutil
from pathlib import Path
from typing import Self

from routetune.evaluators.model.fingerprint import fingerprint


def folder_sha256(folder: Path, files: list[Path]) -> str:
    """One hash of these files' bytes, and of their names within the folder."""
    names = [file.relative_to(folder).as_posix() for file in files]
    return hashlib.sha256(repr((names, fingerprint(files))).encode()).hexdigest()


class Draft:
    """A folder that is being written. Unless it is kept, it is removed."""

    def __init__(self, parent: Path) -> None:
        # Not mkdtemp, whose folders the other users of a shared work folder could not read.
        self.folder = parent / f".draft-{secrets.token_hex(8)}"
        self.folder.mkdir(parents=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def keep(self, name: str | None = None) -> Path:
        """Name it, by default with a hash of its files. One that has that name already stays."""
        name = name or folder_sha256(self.folder, sorted(self.folder.iterdir()))[:16]
        target = self.folder.with_name(name)
        try:
            self.folder.rename(target)
        except OSError:
            if not target.is_dir():
                raise
        os.utime(target)  # `tune clean` spares what a running command has touched.
        return target
