"""Starts a sweep, or carries one on."""

import math
import secrets
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

from routetune.configs.settings import Settings, make_settings
from routetune.evaluators.backends import watch
from routetune.routes import strategies
from routetune.routes.expression import parse_route
from routetune.search.loop import Loop
from routetune.search.progress import Listener, Progress, ignore
from routetune.search.rig import Rig, workload_of
from routetune.search.setup import Setup
from routetune.storage.folder import WorkFolder
from routetune.storage.ledger import Ledger
from routetune.storage.records import Sweep, Trial
from routetune.verbs.planning import set_up
from routetune.verbs.reading import WORKDIR, PathLike, SweepRef, id_of, read
from routetune.verbs.reopening import executor_for, prepare_workload, reopened
from routetune.verbs.results import SweepResult
from routetune.workers.tasks import Executor


def sweep(
    model: PathLike | None = None,
    routes: str | None = None,
    *,
    config: PathLike | None = None,
    workdir: PathLike = WORKDIR,
    on_progress: Listener = ignore,
    **options: object,
) -> SweepResult:
    """Find the fastest engine that passes the gate.

    `options` are the flags of `tune sweep`, as in `budget="10m"` or `shapes={"x": (8, 128)}`.
    The same request on the same files and machine carries its earlier sweep on.
    """
    source = None if config is None else str(config)
    settings = make_settings(source, {"model": model, "routes": routes, **options})
    return start(settings, WorkFolder.at(workdir), on_progress)


def start(
    settings: Settings,
    folder: WorkFolder,
    listener: Listener,
    listed: Sequence[str] | None = None,
    *,
    origin: Mapping[str, str] | None = None,
) -> SweepResult:
    """`listed` routes take the place of a search. A sweep with an `origin` is always a new one."""
    started = time.monotonic()
    listener(Progress("Reading the model"))
    with executor_for(settings) as executor:
        setup, why = set_up(settings, executor)
        if listed is not None:
            setup = replace(setup, listed=tuple(parse_route(r, setup.catalog) for r in listed))
        listener(Progress("Computing the reference", note=why))
        with folder.ledger(create=True) as ledger:
            notes = [why, *prepared(setup, folder, executor)]
            executor.resize(setup.jobs)
            with folder.alone():
                if origin or (record := _same_request(setup, ledger)) is None:
                    ledger.save(record := new_record(setup, notes, **origin or {}))
            for note in notes[1:]:
                listener(Progress("Starting", record.id, note=note))
            with folder.writer(record.id):
                carry_on(Rig(record.id, setup, folder, ledger, executor), started, listener)
            return read(folder, ledger, record.id)


def prepared(setup: Setup, folder: WorkFolder, executor: Executor) -> list[str]:
    """Make the workload ready, and return what the user should know of it and of the machine."""
    notes = [*prepare_workload(setup, folder, executor), *_notes(setup, folder)]
    return notes + watch.gpu_disturbances(setup.machine, executor.live_workers)


def resume(
    sweep: SweepRef = None,
    *,
    workdir: PathLike = WORKDIR,
    budget: str | float | None = None,
    max_trials: int | None = None,
    jobs: int | None = None,
    trial_timeout: str | float | None = None,
    ray: str | None = None,
    on_progress: Listener = ignore,
) -> SweepResult:
    """Carry on a sweep that was interrupted, or that a limit stopped. Finished trials are kept."""
    started, folder = time.monotonic(), WorkFolder.at(workdir)
    limits = {
        "budget": budget,
        "max_trials": max_trials,
        "jobs": jobs,
        "trial_timeout": trial_timeout,
        "ray": ray,
    }
    with folder.ledger() as ledger:
        record = ledger.sweep(id_of(sweep))
        settings = Settings.from_json(record.settings).updated(limits)
        if "imported" in record.setup:
            return start(settings, folder, on_progress, _to_measure(ledger.trials(record.id)))
        on_progress(Progress("Checking the model and the machine", record.id))
        with reopened(replace(record, settings=settings.to_json()), folder, ledger) as rig:
            if not record.notes:  # It was queued, and has not begun.
                notes = prepared(rig.setup, folder, rig.executor)
                ledger.save(replace(ledger.sweep(record.id), notes=notes))
            carry_on(rig, started, on_progress)
        return read(folder, ledger, record.id)


def _to_measure(imported: Sequence[Trial]) -> list[str]:
    """The routes that did not crash, the fastest on record first."""
    rows = [(trial.detail["imported"], str(trial.route)) for trial in imported]
    timed = [
        (row.get("gpu_time") or math.inf, route) for row, route in rows if not row.get("crash")
    ]
    return ["default", *(route for _, route in sorted(timed))]


def carry_on(rig: Rig, started: float, listener: Listener) -> None:
    """Call this as the sweep's writer."""
    before = rig.ledger.sweep(rig.sweep)
    record = replace(before, touched=time.time(), settings=rig.setup.settings.to_json())
    if not _is_settled(before, rig):
        record = replace(record, finals=None)
    rig.ledger.save(record)
    if record.finals is None:
        Loop(rig, record, started, listener).run()


def new_record(setup: Setup, notes: list[str], **origin: str) -> Sweep:
    described = {
        "machine": asdict(setup.machine),
        "info": asdict(setup.info),
        "routes": setup.routes,
        "gate": setup.criteria.to_json(),
        "search": strategies.resolve(setup.settings.search, setup.space),
        "listed": None if setup.listed is None else list(map(dict, setup.listed)),
        **origin,
    }
    now, settings = time.time(), setup.settings.to_json()
    return Sweep(
        secrets.token_hex(4), now, now, setup.identity, setup.request, settings, described, notes
    )


def _same_request(setup: Setup, ledger: Ledger) -> Sweep | None:
    wanted = (setup.identity, setup.request)
    return next((each for each in ledger.sweeps() if (each.identity, each.request) == wanted), None)


def _is_settled(record: Sweep, rig: Rig) -> bool:
    """Whether it is complete, its winner is still on disk, and its limits allow no more."""
    if record.finals is None or record.finals["stopped_by"] == "budget":
        return False
    if record.finals["stopped_by"] == "max_trials":
        most = rig.setup.settings.max_trials
        if most is None or most > record.settings["max_trials"]:
            return False
    needed = (f for f in record.finals["finalists"] if f["id"] in (0, record.finals["winner"]))
    return all(rig.folder.engines.is_intact(finalist["engine_sha256"]) for finalist in needed)


def _notes(setup: Setup, folder: WorkFolder) -> list[str]:
    notes, samples = list(setup.info.notes), workload_of(setup, folder).samples
    axes = (axis for product in setup.space.products for axis in product.axes)
    precisions = {value for axis in axes if axis.knob.name == "precision" for value in axis}
    if setup.info.opset < setup.backend.oldest_opset:
        notes.append(
            f"Opset {setup.info.opset} is too old for {setup.backend.name}, so every route starts "
            "from an upgraded copy. The gate holds it to the original's outputs."
        )
    if setup.settings.ray and setup.backend.device != "cpu":
        notes.append("On a Ray cluster, throttling and other users of the GPUs are not watched.")
    if not setup.settings.inputs:
        notes.append("Accuracy was checked on generated inputs. Give real ones with --inputs.")
    elif any(sample.gates and sample.label.startswith("a generated") for sample in samples):
        notes.append(
            "Generated inputs stand in at those of the min, opt and max shapes that no sample has."
        )
    if any(name.endswith("8") for name in precisions) and any(
        s.label == "generated" for s in samples
    ):
        notes.append(
            "8-bit routes were calibrated on generated inputs. Give real ones with --calibration."
        )
    if setup.backend.device == "cpu" and precisions & {"fp16", "mixed"}:
        notes.append("A CPU computes fp16 in fp32, so this says nothing of overflow on a GPU.")
    return notes
