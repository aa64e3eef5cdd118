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
from routetune.evaluators.backends.runner import Runner
from routetune.runtime.contents import Contents

_Call = tuple[int, Shapes]
"""Its profile, and its inputs' shapes."""
_MOST_SHAPES = 32
"""Each adds up to half a second to `load`. One kernel serves many shapes, so a few are usual."""


class CompiledShapes:
    """Those of one engine, in the user's cache. Without a usable one, nothing is remembered."""

    def __init__(self, contents: Contents) -> None:
        # `Path.home` raises for a user who has none, as in some containers.
        home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
        name = digest(contents.manifest_json["files"])[:32]
        self._path = Path(home, "routetune", "shapes", f"{name}.json")

    def attach(self, runner: Runner) -> None:
        """Have it compile those that are known, and tell of others."""
        for profile, shapes in self._read():
            runner.compile_for(profile, shapes)
        runner.on_compiling = self._add

    def _read(self) -> list[_Call]:
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode(self._path.read_bytes(), type=list[_Call])
        return []

    def _add(self, profile: int, shapes: Shapes) -> None:
        """The file is read again, since other processes may serve the same bundle."""
        known = [each for each in self._read() if each != (profile, shapes)]
        with suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with cache_file(self._path) as file:
                file.write(msgspec.json.encode([*known, (profile, shapes)][-_MOST_SHAPES:]))
