"""Starts a sweep: settings, then a plan, then open resources, then the search, then a result."""

import time
from collections.abc import Sequence

from routetune.api.result import WORKDIR, SweepResult, read
from routetune.configs.settings import Settings, make_settings
from routetune.configs.values import PathLike
from routetune.search.listening import Listener, Progress, ignore
from routetune.session.executors import executor_for
from routetune.session.opening import opened_sweep
from routetune.session.planning import make_plan
from routetune.session.resolving import resolved, saved_module
from routetune.session.running import run_sweep
from routetune.session.session import Session
from routetune.storage.folder import WorkFolder


def sweep(
    model: object = None,
    routes: str | None = None,
    *,
    example_inputs: object = None,
    config: PathLike | None = None,
    workdir: PathLike = WORKDIR,
    on_progress: Listener = ignore,
    **options: object,
) -> SweepResult:
    """Find the fastest engine that passes the gate.

    `model` is a path, `hf:OWNER/NAME`, or a `torch.nn.Module` with its `example_inputs`.
    `options` are the flags of `tune sweep`, as in `budget="10m"` or `shapes={"x": (8, 128)}`.
    The same request on the same files and machine carries its earlier sweep on.
    """
    model = saved_module(model, example_inputs)
    source = None if config is None else str(config)
    settings = make_settings(source, {"model": model, "routes": routes, **options})
    return start(settings, WorkFolder.at(workdir), on_progress)


def start(
    settings: Settings, folder: WorkFolder, listener: Listener, listed: Sequence[str] | None = None
) -> SweepResult:
    """Run the sweep that these settings ask for. `listed` routes take the place of a search."""
    started = time.monotonic()
    with (
        executor_for(settings) as executor,
        resolved(settings, folder, lambda doing: listener(Progress(doing))) as settings,
    ):
        listener(Progress("Reading the model"))
        plan = make_plan(settings, executor)
        if listed is not None:
            plan = plan.listing(listed)
        with folder.ledger(create=True) as ledger, folder.active():
            record, plan = opened_sweep(plan, folder, ledger, executor, listener)
            with folder.writer(record.id):
                run_sweep(Session(record.id, plan, folder, ledger, executor), started, listener)
            return read(folder, ledger, record.id)
