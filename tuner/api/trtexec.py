"""Runs a trtexec command line as a sweep, and writes the files that trtexec would."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from routetune.api.import_cache import import_cache
from routetune.api.result import SweepResult
from routetune.api.sweep import start
from routetune.api.trtexec_settings import settings_for
from routetune.configs.errors import NoWinnerError
from routetune.formats import trtexec_cache, trtexec_history, trtexec_output
from routetune.formats.trtexec_cache import Cache
from routetune.formats.trtexec_flags import CommandLine
from routetune.search.listening import Listener, Progress
from routetune.session.records import recorded_plan
from routetune.session.targets import checked_target
from routetune.storage.folder import WorkFolder
from routetune.storage.sweep_record import SweepRecord
from routetune.storage.trial_record import Trial

# The cache is written whole, so a long sweep writes it again only as it grows by this share.
_WRITES_PER_DOUBLING = 50


def trtexec(
    command: CommandLine, own_options: Mapping[str, Any], workdir: Path, listener: Listener
) -> SweepResult:
    """Run the command or, with `--continue`, the one that its cache recorded.

    `own_options` are those that trtexec has no flag for, such as `backend`.
    """
    path = Path(command.cache).absolute()
    earlier = None
    began_in = Path()
    options: dict[str, Any] = {}
    if "continue" in command.flags:
        earlier = trtexec_cache.read(path)
        command, options = _continued(earlier)
        began_in = trtexec_history.folder_of(earlier)
        if "routetune" not in earlier.header:
            import_cache(path, workdir=workdir)  # Its rows are about to be replaced.
    options["keep_engines"] = bool(command.flags.keys() & {"saveAllEngines", "setBuildRoute"})
    options |= {name: value for name, value in own_options.items() if value is not None}
    with contextlib.chdir(began_in):
        folder = WorkFolder.at(workdir)
        listener(Progress("Reading the model"))
        settings = settings_for(command, options, folder)
        writer = _CacheWriter(command, path, earlier, folder, listener)
        result = start(settings, folder, writer.on_progress)
        record, tried = writer.write(result.id)
        for name, sha256 in _engines_to_save(command, result, tried).items():
            if sha256:
                folder.engines.export(sha256, checked_target(name, record, folder))
    return result


def _continued(cache: Cache) -> tuple[CommandLine, dict[str, Any]]:
    header = cache.header
    command = trtexec_history.recorded_command(cache)
    if engine := header.get("files", {}).get("save_engine"):
        command.flags["saveEngine"] = engine
    backend = header.get("routetune", {}).get("backend")
    return command, trtexec_history.recorded_paths(cache) | {"backend": backend}


def _engines_to_save(
    command: CommandLine, result: SweepResult, tried: Sequence[Trial]
) -> dict[str, str | None]:
    """The hash of the engine for each file that the command asks for."""
    target = command.flags.get("saveEngine")
    if target is None:
        return {}
    engines = {}
    if "saveAllEngines" in command.flags:
        engines = {f"{target}.iter{n}": trial.engine_sha256 for n, trial in enumerate(tried)}
    if "setBuildRoute" in command.flags and tried:
        asked = tried[0]
        if not asked.is_eligible:
            raise NoWinnerError(f"The route of --setBuildRoute is {asked.state}: {asked.reason}.")
        engines[target] = asked.engine_sha256
    elif result.winner:
        engines[target] = result.winner.engine_sha256
    return engines


@dataclass
class _CacheWriter:
    """Keeps the tuning cache up to date as a sweep runs."""

    command: CommandLine
    path: Path
    earlier: Cache | None
    folder: WorkFolder
    listener: Listener
    has_written: bool = False

    def on_progress(self, progress: Progress) -> None:
        stride = max(1, progress.done // _WRITES_PER_DOUBLING)
        is_due = progress.finished is not None and progress.done % stride == 0
        if progress.sweep is not None and (is_due or not self.has_written):
            self.write(progress.sweep)
        self.listener(progress)

    def write(self, sweep: str) -> tuple[SweepRecord, list[Trial]]:
        """Write the cache. Return the sweep, and the trial behind each of its rows."""
        with self.folder.ledger() as ledger:
            record = ledger.sweep(sweep)
            plan = recorded_plan(record)
            tried = trtexec_output.in_search_order(plan, ledger.trials(sweep))
        if self.command.writes_cache:
            cache = trtexec_output.cache_of(sweep, plan, self.command, tried, self.earlier)
            trtexec_cache.write(checked_target(self.path, record, self.folder), cache)
        self.has_written = True
        return record, list(tried.values())
