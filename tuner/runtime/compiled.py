"""Remembers the shapes that users' calls had to compile, so that the next `load` compiles them.

The kernels themselves cannot be kept: TensorRT-RTX 1.4 leaves those for one shape out of its cache.
"""

import os
from contextlib import suppress
from pathlib import Path

import msgspec

from routetune.configs.atomic import cache_file
from routetune.configs.encoding import digest
from routetune.configs.values import Shapes
from routetune.runtime.contents import Contents

_MOST_SHAPES = 32
"""Each adds up to half a second to `load`. One kernel serves many shapes, so a few are usual."""


class CompiledShapes:
    """Those of one bundle, in the user's cache. Without a usable one, nothing is remembered."""

    def __init__(self, contents: Contents) -> None:
        # `Path.home` raises for a user who has none, as in some containers.
        home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
        name = digest(contents.manifest_json["files"])[:32]
        self._path = Path(home, "routetune", "shapes", f"{name}.json")

    def read(self) -> list[Shapes]:
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode(self._path.read_bytes(), type=list[Shapes])
        return []

    def add(self, shapes: Shapes) -> None:
        """The file is read again, since other processes may serve the same bundle."""
        known = [each for each in self.read() if each != shapes]
        with suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with cache_file(self._path) as file:
                file.write(msgspec.json.encode([*known, shapes][-_MOST_SHAPES:]))
