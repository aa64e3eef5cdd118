"""Hashes of the files that make a sweep what it is. Loads no runtime."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from routetune.configs.sources import Source
from routetune.evaluators.errors import ModelError

RAW_SUFFIXES = (".bin", ".raw", ".dat")
_SUFFIXES = (".npz", ".npy", ".pb", ".json", *RAW_SUFFIXES)


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def sample_files(path: Path) -> list[Path]:
    """The file; or those in the folder's subfolders or, failing that, in the folder itself."""
    if not path.exists():
        raise ModelError(f"{path} does not exist. Give a file of samples, or a folder of them.")
    if not path.is_dir():
        return [path]
    for pattern in ("*/*", "*"):
        found = [
            file
            for file in path.glob(pattern)
            if file.suffix.lower() in _SUFFIXES
            and not any(part.startswith((".", "__")) for part in file.relative_to(path).parts)
        ]
        if found and not (pattern == "*/*" and any(path.glob("*.np[yz]"))):
            return sorted(found, key=_by_number)
    raise ModelError(f"{path} holds no samples. Save each there as an .npz, with numpy.savez.")


def source_files(sources: Sequence[Source]) -> list[Path]:
    paths = [file for each in sources if each.path for file in sample_files(Path(each.path))]
    paths += [Path(file) for each in sources for file in each.files.values()]
    return paths + function_files(each.function for each in sources)


def function_files(functions: Iterable[str]) -> list[Path]:
    modules = (function.rpartition(":")[0] for function in functions)
    return [Path(module) for module in modules if module.endswith(".py")]


def fingerprint(files: Sequence[Path]) -> str:
    try:
        return hashlib.sha256(" ".join(map(file_sha256, files)).encode()).hexdigest()
    except OSError as error:
        raise ModelError(f"Cannot read {error.filename}: {error.strerror}. Put it back.") from None


def sources_fingerprint(sources: Sequence[Source]) -> str:
    """Names count too, where they say which tensor a file holds."""
    files = source_files(sources)
    names = [file.name for file in files if file.suffix.lower() not in (".npz", ".json")]
    names += [name for each in sources for name in (*each.files, each.function)]
    return hashlib.sha256(repr((fingerprint(files), names)).encode()).hexdigest()


def _by_number(path: Path) -> tuple[list[str], Path]:
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(20), part) for part in path.parts], path
