"""Finds out which back ends work on this machine."""

from routetune.api.documents import SCHEMA, Document
from routetune.configs.settings import Settings
from routetune.evaluators import backends
from routetune.evaluators.backends import kernel_knobs
from routetune.evaluators.backends.base import Machine
from routetune.routes.native import unreadable_knobs
from routetune.session.executors import SURVEY_WORKERS
from routetune.session.survey import as_machines, run_all
from routetune.workers import jobs
from routetune.workers.pool import LocalPool


def doctor() -> Document:
    """The document of `tune doctor --json`."""
    options = backends.candidates()
    with LocalPool(SURVEY_WORKERS) as pool:
        results = run_all(pool, [jobs.probe(backend) for backend in options], Settings())
    machines = as_machines(options, results)
    warnings = [warning for backend in options for warning in backend.install_warnings()]
    for backend, machine in zip(options, machines, strict=True):
        if backend.takes_kernels and not machine.problem:
            warnings += kernel_knobs.notes_on(kernel_knobs.lacked(backend, machine))
        unreadable = unreadable_knobs(machine.native_knobs)
        warnings += [f"{name} is left out: {why}" for name, why in unreadable.items()]
    return {
        "schema": SCHEMA,
        "backends": [_row(machine) for machine in machines],
        "auto": next((_row(machine) for machine in machines if not machine.problem), None),
        "warnings": list(dict.fromkeys(warnings)),
    }


def _row(machine: Machine) -> Document:
    return {
        "backend": machine.backend,
        "device": machine.device,
        "version": machine.version,
        "hardware": machine.hardware,
        "driver": machine.driver,
        "problem": machine.problem,
    }
