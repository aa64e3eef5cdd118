"""The work folder's timing caches, which spare full TensorRT from timing a kernel twice.

A cache's entry is keyed by a layer's operator, types and shapes, but not by the builder's settings.
So routes that differ only in the graph or in how it is run can share one, and a layer that they
have in common then gets the same kernel. Each set of builder settings has a cache of its own, or
the kernels that were chosen under one would stand in for another's, and hide its effect.
"""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from routetune.configs.disk import writing
from routetune.configs.encoding import digest
from routetune.evaluators.backends.base import Machine, Options

_MOST_BYTES = 2 << 30
_CHOOSES_NO_KERNEL = ("layer_info",)


@dataclass(frozen=True)
class TimingCaches:
    """The caches of one release on one kind of GPU."""

    folder: Path
    machine: Machine

    def file_for(self, build_options: Options) -> Path:
        """The cache for a build with these options, which need not exist yet."""
        machine = self.machine
        settings = sorted(
            pair for pair in build_options.items() if pair[0] not in _CHOOSES_NO_KERNEL
        )
        name = digest(machine.backend, machine.version, machine.hardware, machine.driver, settings)
        with writing(self.folder):
            self.folder.mkdir(exist_ok=True)
            self._make_room()
        return self.folder / f"{name[:16]}.cache"

    def _make_room(self) -> None:
        """A sweep of native knobs leaves a cache for each route. Those used longest ago go."""
        with suppress(FileNotFoundError):  # Another sweep is doing the same.
            found = {path: path.stat() for path in self.folder.glob("*.cache")}
            total_bytes = 0
            for path in sorted(found, key=lambda path: -found[path].st_mtime):
                total_bytes += found[path].st_size
                if total_bytes > _MOST_BYTES:
                    path.unlink()
