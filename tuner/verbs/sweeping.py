"""Starts a sweep, or carries one on."""

import secrets
import time
from dataclasses import asdict, replace

from routetune.configs.settings import Settings, make_settings
from routetune.evaluators.backends import watch
from routetune.routes import strategies
from routetune.search.loop import Loop
from routetune.search.progress import Listener, Progress, ignore
from routetune.search.rig import Rig, workload_of
from routetune.search.setup import Setup
from routetune.storage.folder import WorkFolder
from routetune.storage.ledger import Ledger
from routetune.storage.records import Sweep
from routetune.verbs.planning import SURVEY_WORKERS, set_up
from routetune.verbs.reading import WORKDIR, PathLike, SweepRef, id_of, read
from routetune.verbs.reopening import prepare_workload, reopened
from routetune.verbs.results import SweepResult
from routetune.workers.pool import LocalPool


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
    started = time.monotonic()
    source = None if config is None else str(config)
    settings = make_settings(source, {"model": model, "routes": routes, **options})
    on_progress(Progress("Reading the model"))
    with LocalPool(SURVEY_WORKERS) as pool:
        setup, why = set_up(settings, pool)
        on_progress(Progress("Computing the reference", note=why))
        return run(setup, WorkFolder.at(workdir), pool, started, on_progress, why)


def run(
    setup: Setup, folder: WorkFolder, pool: LocalPool, started: float, listener: Listener, why: str
) -> SweepResult:
    with folder.ledger(create=True) as ledger:
        notes = [why, *prepare_workload(setup, folder, pool), *_notes(setup, folder)]
        notes += watch.gpu_disturbances(setup.machine, pool.live_workers)
        pool.resize(setup.jobs)
        with folder.alone():
            if (record := _same_request(setup, ledger)) is None:
                ledger.save(record := new_record(setup, notes))
        for note in notes[1:]:
            listener(Progress("Starting", record.id, note=note))
        with folder.writer(record.id):
            carry_on(Rig(record.id, setup, folder, ledger, pool), started, listener)
        return read(folder, ledger, record.id)


def resume(
    sweep: SweepRef = None,
    *,
    workdir: PathLike = WORKDIR,
    budget: str | float | None = None,
    max_trials: int | None = None,
    jobs: int | None = None,
    trial_timeout: str | float | None = None,
    on_progress: Listener = ignore,
) -> SweepResult:
    """Carry on a sweep that was interrupted, or that a limit stopped. Finished trials are kept."""
    started, folder = time.monotonic(), WorkFolder.at(workdir)
    limits = {
        "budget": budget,
        "max_trials": max_trials,
        "jobs": jobs,
        "trial_timeout": trial_timeout,
    }
    with folder.ledger() as ledger:
        record = ledger.sweep(id_of(sweep))
        settings = Settings.from_json(record.settings).updated(limits)
        on_progress(Progress("Checking the model and the machine", record.id))
        with reopened(replace(record, settings=settings.to_json()), folder, ledger) as rig:
            carry_on(rig, started, on_progress)
        return read(folder, ledger, record.id)


def carry_on(rig: Rig, started: float, listener: Listener) -> None:
    """Call this as the sweep's writer."""
    before = rig.ledger.sweep(rig.sweep)
    record = replace(before, touched=time.time(), settings=rig.setup.settings.to_json())
    if not _is_settled(before, rig):
        record = replace(record, finals=None)
    rig.ledger.save(record)
    if record.finals is None:
        Loop(rig, record, started, listener).run()


def new_record(setup: Setup, notes: list[str]) -> Sweep:
    described = {
        "machine": asdict(setup.machine),
        "info": asdict(setup.info),
        "routes": setup.routes,
        "search": strategies.resolve(setup.settings.search, setup.space),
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
    if setup.settings.inputs is None:
        notes.append("Accuracy was checked on generated inputs. Give real ones with --inputs.")
    elif any(sample.gates and sample.label.startswith("a generated") for sample in samples):
        notes.append(
            "Generated inputs stand in at those of the min, opt and max shapes that no sample has."
        )
    if any("8" in name for name in precisions) and any(s.label == "generated" for s in samples):
        notes.append(
            "8-bit routes were calibrated on generated inputs. Give real ones with --calibration."
        )
    if setup.backend.device == "cpu" and precisions & {"fp16", "mixed"}:
        notes.append("A CPU computes fp16 in fp32, so this says nothing of overflow on a GPU.")
    return notes
