"""The bundle: one zip file that holds an engine, and the evidence that it is right.

That of a model in parts holds such a bundle for each part, in place of an engine.
A member's name is never used as a path unless it is one of the few that the format has.
"""

import hashlib
import json
import re
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

from routetune.configs.atomic import replacing
from routetune.configs.disk import StorageError, writing
from routetune.evaluators.data.raw.processor import PROCESSOR
from routetune.evaluators.model import layout
from routetune.evaluators.model.fingerprint import file_sha256
from routetune.evaluators.model.specs import WEIGHTS_PREFIX
from routetune.evaluators.tasks.encoder_decoder import examples
from routetune.storage.errors import BundleError

FORMAT, PARTS_FORMAT = 1, 3
ENGINE, KERNELS, TOKENIZER = "engine", "kernels", "tokenizer.json"
_MANIFEST, _SEAL = "manifest.json", "manifest.sha256"
_MEMBER = re.compile(
    rf"{ENGINE}|{KERNELS}|{re.escape(TOKENIZER)}|{re.escape(PROCESSOR)}|"
    rf"{WEIGHTS_PREFIX}[0-9a-f]{{16}}\.bin|\d\.[a-z]+\.\d+\.npy|"
    rf"({'|'.join(layout.NAMES)})\.bundle|{re.escape(examples.LISTING)}|clip-\d+\.npy"
)
_LARGEST_MANIFEST = 64 << 20
_UNREADABLE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)


def part_member(part: str) -> str:
    """The name of a part's own bundle within that of the whole."""
    return f"{part}.bundle"


def write(target: Path, manifest: Mapping[str, Any], members: Mapping[str, Path]) -> None:
    """Write a bundle of these files, and check that it reads back."""
    listed = {
        name: {"sha256": file_sha256(path), "bytes": path.stat().st_size}
        for name, path in members.items()
    }
    format = FORMAT if ENGINE in members else PARTS_FORMAT
    content = json.dumps({"format": format, **manifest, "files": listed}, indent=1).encode()
    with replacing(target) as draft:
        with zipfile.ZipFile(draft, "w", strict_timestamps=False) as archive:
            archive.writestr(_MANIFEST, content)
            archive.writestr(_SEAL, hashlib.sha256(content).hexdigest())
            for name, path in members.items():
                archive.write(path, name)
        unpack(draft, None)


def unpack(path: Path, folder: Path | None) -> dict[str, Any]:
    """Return the manifest, once every checksum holds. Members are copied to the folder, if any."""
    if not path.is_file():
        raise StorageError(
            f"{path} is not a file. Give a bundle from `tune export --format bundle`."
        )
    try:
        with zipfile.ZipFile(path) as archive:
            manifest = _manifest(path, archive)
            unlisted = sorted(set(archive.namelist()) - {_MANIFEST, _SEAL, *manifest["files"]})
            faults = [f"it holds '{name}', which its manifest does not list" for name in unlisted]
            for name, stated in manifest["files"].items():
                faults += filter(None, [_member_fault(archive, name, stated, folder)])
    except BundleError:
        raise
    except (*_UNREADABLE, KeyError, TypeError, AttributeError) as error:
        faults = [f"it is cut off, or is no bundle ({error})"]
    if faults:
        raise damaged(path, faults)
    return manifest


def damaged(path: Path, faults: list[str]) -> BundleError:
    """The error for a bundle with these faults."""
    return BundleError(f"{path} is damaged", faults, "Copy or export it again.")


def _manifest(path: Path, archive: zipfile.ZipFile) -> dict[str, Any]:
    content = archive.open(_MANIFEST).read(_LARGEST_MANIFEST)
    if hashlib.sha256(content).hexdigest().encode() != archive.open(_SEAL).read(99):
        raise damaged(path, ["its manifest does not match its checksum"])
    manifest: dict[str, Any] = json.loads(content)
    if manifest["format"] not in range(FORMAT, PARTS_FORMAT + 1):
        fault = f"it has format {manifest['format']}, and this routetune reads up to {PARTS_FORMAT}"
        raise BundleError(f"{path} is from a newer routetune", [fault], "Upgrade routetune.")
    if not {ENGINE, part_member(layout.ENCODER)} & manifest["files"].keys():
        raise damaged(path, ["it has no engine"])
    return manifest


def _member_fault(
    archive: zipfile.ZipFile, name: str, stated: Mapping[str, Any], folder: Path | None
) -> str | None:
    if not _MEMBER.fullmatch(name):
        return f"'{name}' is no part of a bundle"
    if name not in archive.namelist():
        return f"'{name}' is missing"
    try:
        is_whole = archive.getinfo(name).file_size == stated["bytes"]
        if is_whole and _copied(archive.open(name), folder and folder / name) == stated["sha256"]:
            return None
    except (zipfile.BadZipFile, zlib.error, EOFError):
        pass
    return f"'{name}' does not match its checksum"


def _copied(source: IO[bytes], target: Path | None) -> str:
    digest = hashlib.sha256()
    if target:
        with writing(target):
            target.touch()
    while piece := source.read(1 << 24):
        digest.update(piece)
        if target:
            with writing(target), target.open("ab") as file:
                file.write(piece)
    return digest.hexdigest()
