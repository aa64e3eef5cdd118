"""Removes sweeps, and what only they use."""

from collections.abc import Sequence
from contextlib import ExitStack

from routetune.api.documents import SCHEMA, Document
from routetune.api.result import WORKDIR, SweepResult, find
from routetune.configs.errors import ConfigError
from routetune.configs.values import PathLike
from routetune.session import tidying
from routetune.storage.folder import WorkFolder
from routetune.storage.sweep_record import SweepRecord


def remove(*sweeps: str | SweepResult, workdir: PathLike = WORKDIR) -> Document:
    """Remove all of the sweeps or, if one is running or queued, none. Return what was freed."""
    if not sweeps or not all(sweeps):
        raise ConfigError("Name the sweeps to remove. `tune list` shows their ids.")
    folder = WorkFolder.at(workdir)
    with folder.ledger() as ledger, ExitStack() as locks:
        leaving = list({each.id: each for each in (find(ledger, s) for s in sweeps)}.values())
        leaving = _with_own_parts(leaving, ledger.sweeps())
        for sweep in leaving:
            locks.enter_context(folder.sweep_lock(sweep.id))
            tidying.require_not_queued(sweep, ledger)
        own = set().union(*(tidying.files_of(sweep, folder, ledger) for sweep in leaving))
        ledger.remove([sweep.id for sweep in leaving])
        paths, idle_before = tidying.unused(own, leaving, folder, ledger)
        freed_bytes = tidying.size_bytes(paths)
        tidying.delete(paths, idle_before)
    return removal_document([sweep.id for sweep in leaving], freed_bytes)


def _with_own_parts(named: list[SweepRecord], every: list[SweepRecord]) -> list[SweepRecord]:
    """A model in parts takes its parts' sweeps with it, unless another that stays uses them."""
    ids = {sweep.id for sweep in named}
    users = {part: each.id for each in every if each.id not in ids for part in each.part_sweeps}
    if used := ids & users.keys():
        part = min(used)
        raise ConfigError(f"Sweep {part} is a part of sweep {users[part]}. Remove that one.")
    own = {part for sweep in named for part in sweep.part_sweeps} - users.keys() - ids
    return named + [sweep for sweep in every if sweep.id in own]


def removal_document(
    removed: Sequence[str], freed_bytes: int, spared: Sequence[str] = (), *, dry_run: bool = False
) -> Document:
    """The document of `tune remove --json` and `tune clean --json`."""
    return {
        "schema": SCHEMA,
        "removed": list(removed),
        "spared": list(spared),
        "freed_bytes": freed_bytes,
        "dry_run": dry_run,
    }
