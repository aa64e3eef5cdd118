"""One commit of a repository on the Hugging Face hub, and its files in the user's cache folder."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Self
from urllib.parse import quote

from routetune.configs import encoding
from routetune.configs.atomic import replacing
from routetune.configs.disk import writing
from routetune.configs.errors import ConfigError
from routetune.evaluators.errors import first_line

_COMMIT = re.compile(r"[0-9a-f]{40}")


def cache_folder() -> Path:
    """Where downloads and exports are kept."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "routetune").absolute()


@dataclass(frozen=True)
class _Listing:
    commit: str
    files: tuple[str, ...]


@dataclass(frozen=True)
class Repository:
    """A repository at one commit."""

    name: str
    commit: str
    files: tuple[str, ...]
    notes: tuple[str, ...] = ()

    @classmethod
    def find(cls, name: str, revision: str) -> Self:
        """Ask the hub what the revision is now. If it does not answer, take what it last was."""
        known = _remembered(name, revision)
        if known and _COMMIT.fullmatch(revision):
            return cls(name, known.commit, known.files)
        client = _client()
        try:
            info = client.model_info(name, revision=revision)
        except Exception as error:  # Its errors come from whichever HTTP library it uses.
            if known is None:
                raise _unreachable(f"{name}@{revision}", error) from None
            note = f"The hub did not answer for {name}, so its copy in the cache is used."
            return cls(name, known.commit, known.files, (note,))
        listing = _Listing(info.sha, tuple(each.rfilename for each in info.siblings or ()))
        for each in {revision, listing.commit}:
            path = _listing_path(name, each)
            with writing(path):
                path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as draft:
                draft.write_text(encoding.encode(listing), "utf-8")
        return cls(name, listing.commit, listing.files)

    @property
    def folder(self) -> Path:
        """It holds plain files: runtimes refuse weights behind links, as in the hub's own cache."""
        return cache_folder() / "hub" / f"{self.name}@{self.commit[:12]}"

    def download(self, names: Iterable[str]) -> None:
        """Fetch those of these files that the repository has, and that are not here yet."""
        for name in names:
            if name not in self.files or (self.folder / name).is_file():
                continue
            client = _client()
            try:
                client.hf_hub_download(self.name, name, revision=self.commit, local_dir=self.folder)
            except Exception as error:
                raise _unreachable(f"{name} of {self.name}", error) from None


def _listing_path(name: str, revision: str) -> Path:
    return cache_folder() / "hub" / f"{name}@revisions" / f"{quote(revision, safe='')}.json"


def _remembered(name: str, revision: str) -> _Listing | None:
    try:
        return encoding.decode(_listing_path(name, revision).read_text("utf-8"), _Listing)
    except (OSError, ValueError, encoding.DecodeError):
        return None


def _client() -> ModuleType:
    try:
        import huggingface_hub
    except ImportError:
        raise ConfigError(
            "The hub needs huggingface_hub. In routetune's folder, run pip install '.[hub]'."
        ) from None
    return huggingface_hub


def _unreachable(what: str, error: Exception) -> ConfigError:
    return ConfigError(
        f"{what} could not be fetched from the hub: {first_line(error).rstrip('.')}. Check its "
        "name, the network and HF_TOKEN."
    )
