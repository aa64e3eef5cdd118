"""Hashes of the files that make a sweep what it is. Loads no runtime."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from routetune.configs.sources import Source
from routetune.evaluators.errors import ModelError

RAW_SUFFIXES = (".bin", ".raw", ".dat")
_SUFFIXES = (".npz", ".npy", ".pb", ".json", *RAW_SUFFIXES)


def file_sha256(path: Path) -> str:
    """The hash of a file's bytes."""
    require_regular(path)
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def require_regular(path: Path) -> None:
    """Refuse a device or a pipe, which may never end and cannot be read twice."""
    if path.exists() and not path.is_file() and not path.is_dir():
        raise ModelError(f"{path} is a device or a pipe, not a file. Save what it gives to a file.")


def sample_files(path: Path) -> list[Path]:
    """The file itself, or those in and under the folder that may hold samples."""
    if not path.exists():
        raise ModelError(f"{path} does not exist. Give a file of samples, or a folder of them.")
    if not path.is_dir():
        require_regular(path)
        return [path]
    found = [file for file in visible_files(path) if file.suffix.lower() in _SUFFIXES]
    if any(file.parent != path for file in found):
        # JSON above folders of samples describes the set, as data.json does in ONNX's test data.
        found = [file for file in found if file.parent != path or file.suffix.lower() != ".json"]
    for file in found:
        require_regular(file)
    if not found:
        raise ModelError(f"{path} holds no samples. Save each there as an .npz, with numpy.savez.")
    return sorted(found, key=by_number)


def visible_files(folder: Path) -> Iterator[Path]:
    """The files in and under a folder, less hidden ones and those in the likes of __MACOSX."""
    for path in sorted(folder.iterdir()):
        if path.name.startswith((".", "__")):
            continue
        if not path.is_dir():
            yield path
        elif not folder.resolve().is_relative_to(path.resolve()):  # A link may lead back up.
            yield from visible_files(path)


def source_files(sources: Sequence[Source]) -> list[Path]:
    """Every file that these sources of samples read."""
    paths = [file for each in sources if each.path for file in sample_files(Path(each.path))]
    paths += [Path(file) for each in sources for file in each.files.values()]
    return paths + function_files(each.function for each in sources)


def function_files(functions: Iterable[str]) -> list[Path]:
    """The files of those functions that are named as `file.py:function`."""
    modules = (function.rpartition(":")[0] for function in functions)
    return [Path(module) for module in modules if module.endswith(".py")]


def folder_sha256(folder: Path, files: Sequence[Path]) -> str:
    """One hash of these files' bytes, and of their names within the folder."""
    names = [file.relative_to(folder).as_posix() for file in files]
    return hashlib.sha256(repr((names, fingerprint(files))).encode()).hexdigest()


def fingerprint(files: Sequence[Path]) -> str:
    """One hash of the files' bytes, in order."""
    try:
        return hashlib.sha256(" ".join(map(file_sha256, files)).encode()).hexdigest()
    except OSError as error:
        raise ModelError(f"Cannot read {error.filename}: {error.strerror}. Put it back.") from None


def sources_fingerprint(sources: Sequence[Source]) -> str:
    """One hash of the samples. Names count too, where they say which tensor a file holds."""
    files = source_files(sources)
    names = [file.name for file in files if file.suffix.lower() not in (".npz", ".json")]
    names += [name for each in sources for name in (*each.files, each.function)]
    return hashlib.sha256(repr((fingerprint(files), names)).encode()).hexdigest()


def by_number(path: Path) -> tuple[list[str], Path]:
    """A key that orders paths by name, with numbers ordered by value."""
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(20), part) for part in path.parts], path
