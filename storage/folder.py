"""The layout of a work folder."""

import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Self

from routetune.configs.disk import writing
from routetune.storage import activity
from routetune.storage.engines import EngineStore
from routetune.storage.ledger import Ledger, no_sweeps

_OWN_FOLDERS = (
    "engines",
    "models",
    "workloads",
    "logs",
    "scratch",
    "locks",
    "uploads",
    "peaks",
    "prepared",
    "timing-caches",
)


class WorkFolder:
    """The paths within a work folder, and its locks."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.engines = EngineStore(root / "engines")
        self.models = EngineStore(root / "models")
        """The rewritten models that winners were built from. They are stored as engines are."""
        self.workloads = root / "workloads"
        self.prepared = root / "prepared"
        """Samples that were made from text or images, and the processors that made them."""
        self.peaks = root / "peaks"
        """Each device's measured peak rates."""
        self.timing_caches = root / "timing-caches"
        self.uploads = root / "uploads"
        self.staged = root / ".staged"
        """Models that were uploaded ahead of their settings."""
        self.downloads = root / ".downloads"
        self.locks = root / "locks"

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> Self:
        return cls(Path(path).expanduser().resolve())

    @property
    def has_ledger(self) -> bool:
        return (self.root / "ledger.db").exists()

    def ledger(self, *, create: bool = False) -> Ledger:
        if not create and not self.has_ledger:
            raise no_sweeps(self.root)
        if not create:
            return Ledger(self.root / "ledger.db")
        with self.exclusive():
            return Ledger(self.root / "ledger.db")

    def owns(self, path: Path) -> bool:
        """Whether the path is one of the folder's own. A user may keep other files beside them."""
        path, root = path.resolve(), self.root.resolve()
        first = path.relative_to(root).parts[:1] if path.is_relative_to(root) else ()
        return any(name in _OWN_FOLDERS or name.startswith("ledger.db") for name in first)

    def workload(self, name: str) -> Path:
        return self.workloads / name

    def logs(self, sweep: str) -> Path:
        return self.root / "logs" / sweep

    def log(self, sweep: str, trial: int) -> Path:
        return self.logs(sweep) / f"{trial}.log"

    def scratch(self, sweep: str) -> Path:
        return self.root / "scratch" / sweep

    def exclusive(self) -> AbstractContextManager[None]:
        """Wait for other commands, around a short step that concerns every sweep."""
        return activity.locked(self.locks / "folder")

    def active(self) -> AbstractContextManager[None]:
        """Keep `tune clean` and `tune remove` off the files that this command takes up."""
        return activity.active(self.locks)

    def sweep_lock(self, sweep: str) -> AbstractContextManager[None]:
        """Keep other writers off a sweep. The lock ends with the process, however that ends."""
        busy = (
            f"Sweep {sweep} is already running in another process. Wait for it or stop it; "
            f"`tune show {sweep}` works meanwhile."
        )
        return activity.locked(self.locks / sweep, busy)

    @contextmanager
    def writer(self, sweep: str) -> Iterator[None]:
        """Be the one writer of a sweep, with an empty scratch folder."""
        with self.sweep_lock(sweep), self.active():
            shutil.rmtree(self.scratch(sweep), ignore_errors=True)
            with writing(self.root):
                stores = (self.engines.folder, self.models.folder)
                for folder in (*stores, self.scratch(sweep), self.logs(sweep)):
                    folder.mkdir(parents=True, exist_ok=True)
            try:
                yield
            finally:
                shutil.rmtree(self.scratch(sweep), ignore_errors=True)

    def running(self, sweep: str) -> AbstractContextManager[None]:
        """Show that a sweep's writer is carrying it on, until that ends in any way."""
        return activity.marked(self.locks / f"running-{sweep}")

    def is_running(self, sweep: str) -> bool:
        """Whether any process is carrying the sweep on. Asking never keeps a writer out."""
        return activity.is_held(self.locks / f"running-{sweep}")

    def server(self) -> AbstractContextManager[None]:
        busy = f"A server runs on {self.root} already. Use another --workdir."
        return activity.locked(self.locks / "server", busy)
