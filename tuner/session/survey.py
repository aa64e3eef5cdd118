"""Looks at the machine and the model, in workers, before anything is written."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from routetune.configs.errors import MachineError
from routetune.configs.settings import Settings
from routetune.evaluators import backends
from routetune.evaluators.backends.base import Backend, Machine
from routetune.evaluators.errors import BackendError, ModelError
from routetune.evaluators.model.specs import ModelInfo
from routetune.workers import jobs
from routetune.workers.executor import Executor, Job, JobFailure
from routetune.workers.flows import Workers

# A short --trial-timeout is meant for trials, not for reading the model.
LEAST_SETUP_TIMEOUT_S = 600.0


@dataclass(frozen=True)
class Survey:
    """The back end that was chosen, and what is known of the model."""

    backend: Backend
    machine: Machine
    model: ModelInfo | None
    why: str


def survey(
    settings: Settings,
    executor: Executor,
    *,
    must_run: bool = True,
    known: dict[Backend, Machine] | None = None,
    after: Backend | None = None,
) -> Survey:
    """Take the best back end that works. Unless it `must_run`, a named one need only import.

    `known` remembers probes from one call to the next. Only those that rank `after` one are taken.
    """
    options = backends.candidates(settings.backend, settings.device, settings.plugins)
    if after:
        options = options[options.index(after) + 1 :]
    passed_over = []
    on_the_cpu = [backend for backend in options if backend.device == "cpu"]
    if on_the_cpu and on_the_cpu != options and not executor.has_gpu:
        options = on_the_cpu
        passed_over.append("no NVIDIA GPU driver was found")
    is_only_choice = len(options) == 1
    model, machines = _look(settings, options, executor, {} if known is None else known)
    problems = []
    for backend, machine in zip(options, machines, strict=True):
        refusal = backend.refusal(model) if model else None
        problem = refusal or machine.problem
        only_lacks_device = is_only_choice and machine.version and not refusal
        if problem is None or (only_lacks_device and not must_run):
            reason = "as asked" if is_only_choice and not passed_over else _because(passed_over)
            where = f" on {machine.hardware}" if machine.hardware else ""
            why = f"Using {backend.name} {machine.version}{where}, {reason}."
            return Survey(backend, machine, model, why)
        problems.append(problem)
        passed_over.append(problem.partition(". ")[0])
    asked = settings.device or "this machine"
    raise BackendError(
        f"Nothing that was asked for runs on {asked}: {'. '.join(dict.fromkeys(problems))}."
    )


def _because(passed_over: Sequence[str]) -> str:
    return "because " + ("; ".join(dict.fromkeys(passed_over)) or "it is the first choice")


def _look(
    settings: Settings,
    options: Sequence[Backend],
    executor: Executor,
    known: dict[Backend, Machine],
) -> tuple[ModelInfo | None, list[Machine]]:
    """Read the model, if there is one, while the back ends are probed."""
    inspection = [jobs.inspect(settings)] if settings.model else []
    unknown = [backend for backend in options if backend not in known]
    results = run_all(executor, [*inspection, *map(jobs.probe, unknown)], settings)
    model = results.pop(0) if inspection else None
    if isinstance(model, JobFailure):
        raise ModelError(f"{settings.model} could not be read: {model}. Export it again.")
    machines = known | dict(zip(unknown, as_machines(unknown, results), strict=True))
    for backend, machine in machines.items():
        may_recover = machine.problem and machine.version  # As when another process fills the GPU.
        if not may_recover:
            known[backend] = machine
    return model, [machines[backend] for backend in options]


def probe(backend: Backend, executor: Executor, settings: Settings) -> Machine:
    """The machine as it is now, for a back end that a sweep has used."""
    (machine,) = as_machines([backend], run_all(executor, [jobs.probe(backend)], settings))
    if machine.problem:
        raise MachineError(
            f"This sweep ran on {backend.name}, {backend.device}, but {machine.problem}."
        )
    return machine


def run_all(executor: Executor, work: Sequence[Job[Any]], settings: Settings) -> list[Any]:
    """Run jobs that belong to no trial side by side. Return each one's result or failure."""
    timeout_s = max(LEAST_SETUP_TIMEOUT_S, settings.trial_timeout_s)
    with tempfile.TemporaryDirectory() as logs:
        workers = Workers(executor, lambda trial: Path(logs, "log"), timeout_s)
        try:
            return workers.gather([workers.step(job, 0) for job in work])
        except BaseException:
            executor.reset()  # Or another job might open its log while the folder is removed.
            raise


def as_machines(
    options: Sequence[Backend], results: Sequence[Machine | JobFailure]
) -> list[Machine]:
    """What probes found. A probe that crashed or hung gives a machine with that problem."""
    machines = []
    for backend, result in zip(options, results, strict=True):
        if isinstance(result, JobFailure):
            problem = f"{backend.name} is broken: {result}. Install it again"
            result = Machine(backend.name, backend.device, problem)
        machines.append(result)
    return machines
