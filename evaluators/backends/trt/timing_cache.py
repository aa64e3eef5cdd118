"""A file in which TensorRT's builder keeps the times of the kernels that it has tried."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from routetune.evaluators.backends.trt.library import Library


@contextmanager
def timing_cache(library: Library, config: Any, file: str | None) -> Iterator[None]:
    """Put around a build. It starts from the file, if there is one, and then replaces it whole."""
    if file is None:
        yield
        return
    path = Path(file)
    action = f"use the timing cache {path}, which must be of this release and GPU"
    earlier = path.read_bytes() if path.exists() else b""
    cache = library.need(config.create_timing_cache(earlier), action)
    library.need(config.set_timing_cache(cache, False), action)
    yield
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.write_bytes(config.get_timing_cache().serialize())
    draft.replace(path)
