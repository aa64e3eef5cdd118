"""trtexec's tuning cache: JSON Lines, a header and then a row for each route."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from routetune.configs.atomic import replacing
from routetune.configs.disk import StorageError
from routetune.configs.files import decode_text


@dataclass(frozen=True)
class Cache:
    """A cache's header and rows, as trtexec writes them."""

    header: Mapping[str, Any]
    rows: Sequence[Mapping[str, Any]]


def read(path: Path) -> Cache:
    """Read a cache. A last line that a kill cut short is left out."""
    try:
        text = decode_text(path.read_bytes())
    except (OSError, UnicodeDecodeError) as error:
        raise StorageError(f"Cannot read {path}: {error}. Check the path.") from None
    lines = text.split("\n")
    entries: list[Any] = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            entry = json.loads(line, parse_constant=lambda name: None)
        except (ValueError, RecursionError):
            if number == len(lines) and entries:
                break
            raise _bad(path, f"line {number} is not JSON") from None
        is_whole = _is_row(entry) if entries else _is_header(entry)
        if not is_whole:
            raise _bad(path, f"line {number} lacks what such a line holds")
        entries.append(entry)
    if not entries:
        raise _bad(path, "it is empty")
    return Cache(entries[0], entries[1:])


def write(path: Path, cache: Cache) -> None:
    """Write a cache whole, or leave the file as it was."""
    with replacing(path) as draft:
        draft.write_text("".join(json.dumps(each) + "\n" for each in (cache.header, *cache.rows)))


def tokens(build_route: str) -> dict[str, str]:
    """The value of each knob in a build route."""
    return {token.partition("=")[0]: token.partition("=")[2] for token in build_route.split()}


def _is_header(entry: object) -> bool:
    return (
        isinstance(entry, dict)
        and isinstance(entry.get("tuning_expr"), str)
        and isinstance(entry.get("default_build_route", ""), str)
        and isinstance(entry.get("files", {}), dict)
        and isinstance(argv := entry.get("argv", []), list)
        and all(isinstance(word, str) for word in argv)
    )


def _is_row(entry: object) -> bool:
    if not isinstance(entry, dict) or not isinstance(entry.get("build_route"), str):
        return False
    time_ms = entry.get("gpu_time") or 0
    return isinstance(time_ms, int | float) and math.isfinite(time_ms)


def _bad(path: Path, cause: str) -> StorageError:
    return StorageError(
        f"{path} is not a trtexec tuning cache: {cause}. Give one that --tuningCacheFile wrote."
    )
