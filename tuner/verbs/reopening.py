"""Takes up a recorded sweep again, on the machine and files that it was made with."""

import importlib.util
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from routetune.configs.errors import ConfigError, MachineError
from routetune.configs.settings import Settings
from routetune.evaluators import backends
from routetune.evaluators.backends.base import Machine
from routetune.evaluators.model.specs import ModelInfo
from routetune.routes.route import Route
from routetune.search.rig import Rig, workload_of
from routetune.search.setup import Setup
from routetune.storage.errors import StorageError, writing
from routetune.storage.folder import WorkFolder
from routetune.storage.ledger import Ledger
from routetune.storage.records import Sweep
from routetune.verbs.surveying import SURVEY_WORKERS, probe, run_all
from routetune.workers import jobs
from routetune.workers.pool import LocalPool
from routetune.workers.tasks import Executor, TaskFailure


def executor_for(settings: Settings) -> Executor:
    if settings.ray is None:
        return LocalPool(SURVEY_WORKERS)
    if importlib.util.find_spec("ray") is None:
        raise ConfigError("--ray needs Ray. In routetune's folder, run pip install '.[ray]'.")
    # Ray reads these as it is imported. The second keeps a local cluster on loopback, on Linux too.
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if settings.ray == "local":
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    from routetune.workers.ray_pool import RayPool

    return RayPool(settings.ray, settings.device)


def recorded_setup(sweep: Sweep) -> Setup:
    machine = Machine(**sweep.setup["machine"])
    info = ModelInfo.from_json(sweep.setup["info"])
    (backend,) = backends.candidates(machine.backend, machine.device, info.plugins)
    listed = None if sweep.setup["listed"] is None else tuple(map(Route, sweep.setup["listed"]))
    return Setup(Settings.from_json(sweep.settings), backend, machine, info, listed)


def current_setup(sweep: Sweep, executor: Executor) -> Setup:
    """Refuse, naming the change, if the measurements no longer hold."""
    setup = recorded_setup(sweep)
    setup = replace(setup, machine=probe(setup.backend, executor, setup.settings))
    require_unchanged(sweep, setup)
    return setup


def require_unchanged(sweep: Sweep, setup: Setup) -> None:
    changes = [
        f"{name} (from {then} to {now})"
        if name.split()[-1] in ("runtime", "device", "driver")
        else name
        for name, then in sweep.identity.items()
        if (now := setup.identity.get(name)) != then
    ]
    if changes:
        raise StorageError(
            f"Sweep {sweep.id} no longer holds, because of a change in {' and '.join(changes)}. "
            "Undo the change, or start afresh with `tune sweep`."
        )


def prepare_workload(setup: Setup, folder: WorkFolder, executor: Executor) -> list[str]:
    """Make sure that samples and references are in the work folder. Return warnings."""
    workload = workload_of(setup, folder)
    with writing(workload.folder):
        workload.folder.parent.mkdir(parents=True, exist_ok=True)
    job = jobs.Prepare(setup.settings, workload, setup.criteria)
    (warnings,) = run_all(executor, [job], setup.settings)
    if isinstance(warnings, TaskFailure):
        raise MachineError(
            f"The reference could not be computed: {warnings}. Use smaller shapes, or give the "
            "expected outputs with --inputs and --reference."
        )
    return list(warnings)


@contextmanager
def reopened(sweep: Sweep, folder: WorkFolder, ledger: Ledger) -> Iterator[Rig]:
    with folder.writer(sweep.id), executor_for(Settings.from_json(sweep.settings)) as pool:
        setup = current_setup(sweep, pool)
        if not workload_of(setup, folder).is_ready:
            prepare_workload(setup, folder, pool)
        pool.resize(setup.jobs)
        yield Rig(sweep.id, setup, folder, ledger, pool)
