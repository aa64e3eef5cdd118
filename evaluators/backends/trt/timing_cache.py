"""A file in which TensorRT's builder keeps the times of the kernels that it has tried."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any


@contextmanager
def working_copy(file: str | None) -> Iterator[Path | None]:
    """Where a build reads and writes the cache. It replaces the file once the build has ended.

    Polygraphy writes in place, so a build that was killed would leave half a cache.
    """
    if file is None:
        yield None
        return
    path = Path(file)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as folder:
        copy = Path(folder, "cache")
        with suppress(FileNotFoundError):
            shutil.copy(path, copy)
        yield copy
        if copy.exists():
            copy.replace(path)
        else:
            path.unlink(missing_ok=True)


def is_taken(config: Any, copy: Path) -> bool:
    """Whether TensorRT accepted the cache. Polygraphy carries on without one that it refuses."""
    is_readable = not copy.exists() or config.create_timing_cache(copy.read_bytes()) is not None
    return is_readable and config.get_timing_cache() is not None
