"""A file in which TensorRT's builder keeps the times of the kernels that it has tried."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from routetune.evaluators.backends.trt.library import Library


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
        if path.exists():
            shutil.copy(path, copy)
        yield copy
        if copy.exists():
            copy.replace(path)


def require_taken(library: Library, config: Any, file: str) -> None:
    """Raise RouteFailure if TensorRT refused the cache. Polygraphy would write over it."""
    path = Path(file)
    action = f"use the timing cache {path}, which must be of this release and GPU"
    if path.exists():
        library.need(config.create_timing_cache(path.read_bytes()), action)
    library.need(config.get_timing_cache(), action)
