"""Engines, stored under the hash of their bytes."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from routetune.evaluators.model.fingerprint import file_sha256
from routetune.storage.errors import StorageError, writing


@dataclass(frozen=True)
class EngineStore:
    folder: Path

    def path(self, sha256: str) -> Path:
        return self.folder / sha256

    def cache_path(self, sha256: str) -> Path:
        """Where the runtime keeps the kernels that it compiled for this engine."""
        return self.folder / f"{sha256}-kernels"

    def share_cache(self, source: str, target: str) -> None:
        """Start one engine's cache from another's. Kernels are cached by content, not by engine."""
        if self.cache_path(source).exists() and not self.cache_path(target).exists():
            with replacing(self.cache_path(target)) as draft:
                shutil.copyfile(self.cache_path(source), draft)

    def has(self, sha256: str | None) -> bool:
        return sha256 is not None and self.path(sha256).is_file()

    def is_intact(self, sha256: str | None) -> bool:
        return sha256 is not None and self.has(sha256) and file_sha256(self.path(sha256)) == sha256

    def add(self, draft: Path) -> str:
        """Move a file in from the same disk. Once this returns, it survives a power cut."""
        sha256 = file_sha256(draft)
        _publish(draft, self.path(sha256))
        return sha256

    def drop(self, sha256: str) -> None:
        self.path(sha256).unlink(missing_ok=True)
        self.cache_path(sha256).unlink(missing_ok=True)

    def export(self, sha256: str, target: Path) -> None:
        with replacing(target) as draft:
            if self.has(sha256):
                shutil.copyfile(self.path(sha256), draft)
            if not self.has(sha256) or file_sha256(draft) != sha256:
                raise StorageError(
                    f"The winner's engine in {self.folder} is missing, or is not the one that was "
                    "measured. `tune resume` builds and measures it again."
                )


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Give a draft to write. The target becomes all of it, or stays as it was."""
    draft = target.parent / f".routetune-{secrets.token_hex(6)}.partial"
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            _publish(draft, target)
        finally:
            draft.unlink(missing_ok=True)


def _publish(draft: Path, target: Path) -> None:
    _sync(draft)
    draft.replace(target)
    _sync(target.parent)


def _sync(path: Path) -> None:
    handle = os.open(path, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)
