"""Reads a sweep from the ledger. This works while it runs."""

from routetune.api.result import WORKDIR, SweepRef, SweepResult, read
from routetune.configs.values import PathLike
from routetune.storage.folder import WorkFolder


def show(sweep: SweepRef = None, *, workdir: PathLike = WORKDIR) -> SweepResult:
    """Read a sweep, by its id or the start of it. The default is the latest."""
    folder = WorkFolder.at(workdir)
    with folder.ledger() as ledger:
        return read(folder, ledger, sweep)
