"""Engines, stored under the hash of their bytes."""

import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from routetune.configs.atomic import discard_folder, publish, replacing, sync
from routetune.configs.disk import StorageError
from routetune.evaluators.model.fingerprint import file_sha256, fingerprint
from routetune.evaluators.model.specs import WEIGHTS_PREFIX

_ENGINE = "engine"


@dataclass(frozen=True)
class EngineStore:
    """A folder of engines, each under the hash of its bytes."""

    folder: Path

    def path(self, sha256: str) -> Path:
        """An engine with a weights file is a folder, named by the hash of both."""
        entry = self.folder / sha256
        return entry / _ENGINE if entry.is_dir() else entry

    def files(self, sha256: str) -> list[Path]:
        """The engine, then any weights file."""
        path = self.path(sha256)
        return [path] if path.parent == self.folder else with_weights(path)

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
        return sha256 is not None and self.has(sha256) and hash_of(self.files(sha256)) == sha256

    def has_all(self, hashes: Sequence[str]) -> bool:
        """Whether there are some, and each is stored."""
        return bool(hashes) and all(map(self.has, hashes))

    def are_intact(self, hashes: Sequence[str]) -> bool:
        """Whether there are some, and each is stored as its hash says."""
        return bool(hashes) and all(map(self.is_intact, hashes))

    def add(self, draft: Path) -> str:
        """Move an engine in from a folder of its own on the same disk.

        Once this returns, it survives a power cut.
        """
        files = with_weights(draft)
        sha256 = hash_of(files)
        if len(files) == 1:
            publish(draft, self.folder / sha256)
        elif not self.is_intact(sha256):
            for path in files:
                sync(path)
            self.drop(sha256)
            draft.rename(draft.with_name(_ENGINE))
            publish(draft.parent, self.folder / sha256)
        return sha256

    def drop(self, sha256: str) -> None:
        if (entry := self.folder / sha256).is_dir():
            discard_folder(entry)
        entry.unlink(missing_ok=True)
        self.cache_path(sha256).unlink(missing_ok=True)

    def intact_files(self, sha256: str) -> list[Path]:
        if not self.is_intact(sha256):
            raise self._lost()
        return self.files(sha256)

    def export(self, sha256: str, target: Path) -> None:
        if not self.has(sha256) or not copy_checked(self.files(sha256), sha256, target):
            raise self._lost()

    def _lost(self) -> StorageError:
        return StorageError(
            f"The winner's engine in {self.folder} is missing, or is not the one that was "
            "measured. `tune resume` builds and measures it again."
        )


def with_weights(path: Path) -> list[Path]:
    """An engine or a model, then any weights file beside it."""
    return [path, *sorted(path.parent.glob(f"{WEIGHTS_PREFIX}*"))]


def hash_of(files: Sequence[Path]) -> str:
    """The hash that an engine or a model is known by."""
    return file_sha256(files[0]) if len(files) == 1 else fingerprint(files)


class _Differs(Exception):
    """A copy does not have the hash that it should."""


def copy_checked(files: Sequence[Path], sha256: str, target: Path) -> bool:
    """Copy the first file to the target and the rest beside it, if the copies have this hash."""
    targets = [target, *(target.with_name(path.name) for path in files[1:])]
    try:
        with ExitStack() as stack:  # It publishes the weights first.
            drafts = [stack.enter_context(replacing(each)) for each in targets]
            for source, draft in zip(files, drafts, strict=True):
                shutil.copyfile(source, draft)
            if hash_of(drafts) != sha256:
                raise _Differs
    except _Differs:
        return False
    return True
