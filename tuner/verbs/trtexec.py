"""Runs a trtexec tuning command line as a sweep, and writes the files that trtexec would."""

import contextlib
import json
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from routetune.configs.settings import Settings, make_settings
from routetune.configs.trtexec import CommandLine, parse
from routetune.routes.route import Route
from routetune.routes.strategies.base import Outcome, drive
from routetune.search.history import outcome_of
from routetune.search.progress import Listener, Progress
from routetune.search.setup import Setup
from routetune.storage import trtexec_cache
from routetune.storage.folder import WorkFolder
from routetune.storage.records import Status, Sweep, Trial, by_route
from routetune.storage.trtexec_cache import Cache
from routetune.verbs import importing, sweeping
from routetune.verbs.errors import NoWinnerError
from routetune.verbs.exporting import checked_target
from routetune.verbs.reopening import recorded_setup
from routetune.verbs.results import SweepResult


def run(
    command: CommandLine, backend: str | None, workdir: Path, listener: Listener
) -> SweepResult:
    path, earlier = Path(command.cache).absolute(), None
    extra: dict[str, Any] = {"backend": backend}
    if "continue" in command.flags:
        earlier = trtexec_cache.read(path)
        command, extra = _continued(earlier, backend)
        if "routetune" not in earlier.header:
            importing.import_cache(path, workdir=workdir)  # Its rows are about to be replaced.
    # Paths in a recorded command are relative to where it ran.
    began_in = Path(earlier.header.get("routetune", {}).get("folder", ".") if earlier else ".")
    with contextlib.chdir(began_in if began_in.is_dir() else "."):
        keeps = bool(command.flags.keys() & {"saveAllEngines", "setBuildRoute"})
        settings = make_settings(None, command.options | extra | {"keep_engines": keeps})
        return _Run(command, path, earlier, WorkFolder.at(workdir), listener).complete(settings)


def _continued(cache: Cache, backend: str | None) -> tuple[CommandLine, dict[str, Any]]:
    header = cache.header
    argv = [word for word in header.get("argv", ()) if word.startswith("--")]
    argv = [word for word in argv if not word.startswith(("--tuneBuildRoute", "--setBuildRoute"))]
    command = parse([*argv, f"--tuneBuildRoutes={header['tuning_expr']}"])
    if engine := header.get("files", {}).get("save_engine"):
        command.flags["saveEngine"] = engine
    backend = backend or header.get("routetune", {}).get("backend")
    return command, importing.recorded_paths(cache) | {"backend": backend}


class _Run:
    def __init__(
        self,
        command: CommandLine,
        cache: Path,
        earlier: Cache | None,
        folder: WorkFolder,
        listener: Listener,
    ) -> None:
        self.command, self.cache, self.earlier = command, cache, earlier
        self.folder, self.listener = folder, listener
        self.sweep: str | None = None

    def complete(self, settings: Settings) -> SweepResult:
        result = sweeping.start(settings, self.folder, self.on_progress)
        self.sweep = result.id
        record, tried = self.write_cache()
        if (target := self.command.flags.get("saveEngine")) is None:
            return result
        engines = {}
        if "saveAllEngines" in self.command.flags:
            engines = {
                f"{target}.iter{number}": trial for number, trial in enumerate(tried.values())
            }
        if "setBuildRoute" in self.command.flags and tried:
            asked = next(iter(tried.values()))
            if asked.status != Status.ELIGIBLE:
                raise NoWinnerError(
                    f"The route of --setBuildRoute is {asked.status}: {asked.reason}."
                )
            engines[target] = asked
        elif result.winner:
            engines[target] = result.winner
        for name, trial in engines.items():
            if trial.engine_sha256:
                self.folder.engines.export(
                    trial.engine_sha256, checked_target(name, record, self.folder)
                )
        return result

    def on_progress(self, progress: Progress) -> None:
        is_first = progress.sweep is not None and self.sweep is None
        self.sweep = progress.sweep or self.sweep
        if is_first or (progress.finished and progress.done % max(1, progress.done // 50) == 0):
            self.write_cache()
        self.listener(progress)

    def write_cache(self) -> tuple[Sweep, dict[Route, Trial]]:
        with self.folder.ledger() as ledger:
            record = ledger.sweep(self.sweep)
            setup = recorded_setup(record)
            tried = _in_search_order(setup, ledger.trials(record.id))
        rows = [_row(setup, route, trial) for route, trial in tried.items()]
        ours = {frozenset(row["build_route"].split()) for row in rows}
        older = self.earlier.rows if self.earlier else ()
        rows += [dict(row) for row in older if frozenset(row["build_route"].split()) not in ours]
        numbered = [row | {"iter": number} for number, row in enumerate(rows)]
        target = checked_target(self.cache, record, self.folder)
        trtexec_cache.write(target, Cache(self.header(setup, record), numbered))
        return record, tried

    def header(self, setup: Setup, record: Sweep) -> dict[str, Any]:
        settings, gate, argv = setup.settings, record.setup["gate"], ["trtexec", *self.command.argv]
        files: dict[str, Any] = {"onnx": str(setup.model)}
        if engine := self.command.flags.get("saveEngine"):
            files["save_engine"] = str(Path(engine).absolute())
        for key, sources in (("inputs", settings.inputs), ("ref_outputs", settings.reference)):
            if sources and sources[0].files:
                files[key] = sources[0].files
        defaults = {k.name: k.default for k in setup.catalog.knobs.values() if k.name[0] == "-"}
        return {
            "tuner_version": json.loads(setup.machine.native_knobs or "{}").get(
                "tuner_version", ""
            ),
            "accuracy_algorithm": gate["metric"],
            "accuracy_parameter": {
                "atol": settings.atol,
                "rtol": settings.rtol,
                "epsilon": gate["threshold"],
            },
            "searching_algorithm": settings.search,
            "command_line": shlex.join(argv),
            "default_build_route": _written(defaults | setup.space.spell_out(Route())),
            "tuning_expr": setup.routes,
            "files": files,
            "argv": argv,
            "routetune": {
                "sweep": record.id,
                "folder": str(Path.cwd()),
                "backend": settings.backend,
            },
        }


def _in_search_order(setup: Setup, trials: Sequence[Trial]) -> dict[Route, Trial]:
    """The finished routes of the search, each with the trial that measured its engine."""
    done = by_route(trials)
    ordered: dict[Route, Trial] = {}

    def answer(routes: list[Route]) -> list[Outcome] | None:
        ordered.update((route, done[route]) for route in routes if route in done)
        return [outcome_of(done[r]) for r in routes] if done.keys() >= set(routes) else None

    drive(setup.search(), answer)
    return ordered


def _row(setup: Setup, route: Route, trial: Trial) -> dict[str, Any]:
    return {
        "build_route": _written(setup.space.spell_out(route)),
        "crash": trial.status not in (Status.ELIGIBLE, Status.INACCURATE),
        "error_message": trial.reason or "",
        "accuracy_loss": dict(trial.losses),
        "gpu_time": trial.median_ms,
    }


def _written(values: Mapping[str, str]) -> str:
    return " ".join(f"{knob}={value}" for knob, value in values.items())
