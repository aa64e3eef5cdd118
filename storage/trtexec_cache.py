"""trtexec's tuning cache: JSON Lines, a header and then a row for each route."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from routetune.configs.files import decode_text
from routetune.storage.engines import replacing
from routetune.storage.errors import StorageError


@dataclass(frozen=True)
class Cache:
    header: Mapping[str, Any]
    rows: Sequence[Mapping[str, Any]]


def read(path: Path) -> Cache:
    """A last line that a kill cut short is left out."""
    try:
        text = decode_text(path.read_bytes())
    except (OSError, UnicodeDecodeError) as error:
        raise StorageError(f"Cannot read {path}: {error}. Check the path.") from None
    lines = text.split("\n")
    entries = []
    for number, line in enumerate(lines, 1):
        try:
            entries += [json.loads(line, parse_constant=lambda name: None)] if line.strip() else []
        except (ValueError, RecursionError):
            if number < len(lines) or not entries:
                raise _bad(path, f"line {number} is not JSON") from None
        if line.strip() and not (_is_header if len(entries) == 1 else _is_row)(entries[-1]):
            raise _bad(path, f"line {number} lacks what such a line holds")
    if not entries:
        raise _bad(path, "it is empty")
    return Cache(entries[0], entries[1:])


def write(path: Path, cache: Cache) -> None:
    with replacing(path) as draft:
        draft.write_text("".join(json.dumps(each) + "\n" for each in (cache.header, *cache.rows)))


def tokens(build_route: str) -> dict[str, str]:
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
