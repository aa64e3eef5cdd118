"""Looks at the machine and the model, in workers, before anything is written."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from routetune.configs.errors import MachineError
from routetune.configs.settings import Settings
from routetune.evaluators import backends
from routetune.evaluators.backends.base import Backend, Machine
from routetune.evaluators.errors import BackendError, ModelError, some
from routetune.evaluators.model.specs import ModelInfo
from routetune.evaluators.plugins import is_for_onnxruntime
from routetune.workers import jobs
from routetune.workers.flows import gather, step
from routetune.workers.tasks import Executor, Job, Task, TaskFailure

# A short --trial-timeout is meant for trials, not for reading the model.
LEAST_SETUP_TIMEOUT_S = 600.0
SURVEY_WORKERS = 4


@dataclass(frozen=True)
class Survey:
    backend: Backend
    machine: Machine
    info: ModelInfo | None
    why: str


def survey(
    settings: Settings,
    executor: Executor,
    *,
    must_run: bool = True,
    known: dict[Backend, Machine] | None = None,
) -> Survey:
    """Take the best back end that works. Unless it `must_run`, a named one need only import.

    `known` remembers probes from one call to the next.
    """
    options = backends.candidates(settings.backend, settings.device, settings.plugins)
    passed_over = []
    if len(options) > 1 and options[-1].device == "cpu" and not executor.has_gpu:
        options, passed_over = options[-1:], ["no NVIDIA GPU driver was found"]
    inspection = [jobs.Inspect(settings)] if settings.model else []
    known = {} if known is None else known
    unknown = [backend for backend in options if backend not in known]
    results = run_all(executor, [*inspection, *map(jobs.Probe, unknown)], settings)
    info = results.pop(0) if inspection else None
    if isinstance(info, TaskFailure):
        raise ModelError(f"{settings.model} could not be read: {info}. Export it again.")
    probed = known | dict(zip(unknown, as_machines(unknown, results), strict=True))
    known |= {
        each: machine
        for each, machine in probed.items()
        if not (machine.problem and machine.version)
    }
    machines = [_for_model(probed[backend], info) for backend in options]
    for backend, machine in zip(options, machines, strict=True):
        if not machine.problem or (not must_run and len(options) == 1 and machine.version):
            because = "; ".join(dict.fromkeys(passed_over)) or "it is the first choice"
            reason = "as asked" if len(options) == 1 and not passed_over else f"because {because}"
            where = f" on {machine.hardware}" if machine.hardware else ""
            why = f"Using {backend.name} {machine.version}{where}, {reason}."
            return Survey(backend, machine, info, why)
        passed_over.append(machine.problem.partition(". ")[0])
    problems = dict.fromkeys(machine.problem for machine in machines)
    asked = settings.device or "this machine"
    raise BackendError(
        f"Nothing that was asked for runs on {asked}: {'. '.join(map(str, problems))}."
    )


def _for_model(machine: Machine, info: ModelInfo | None) -> Machine:
    """Add what keeps this back end from taking this model."""
    if info and machine.backend.startswith("tensorrt") and (nodes := info.unfit_for_tensorrt):
        problem = (
            f"TensorRT refuses the asymmetric or unsigned quantization of {some(nodes)}. Use "
            "--backend onnxruntime, or give the model as it was before it was quantized"
        )
        return replace(machine, problem=problem, version=None)
    foreign = [each for each in info.plugins if not is_for_onnxruntime(each)] if info else []
    if foreign and machine.backend == "onnxruntime":
        problem = f"{foreign[0]} has no operators for ONNX Runtime. Use a TensorRT back end"
        return replace(machine, problem=problem, version=None)
    return machine


def probe(backend: Backend, executor: Executor, settings: Settings) -> Machine:
    (machine,) = as_machines([backend], run_all(executor, [jobs.Probe(backend)], settings))
    if machine.problem:
        raise MachineError(
            f"This sweep ran on {backend.name}, {backend.device}, but {machine.problem}."
        )
    return machine


def run_all(executor: Executor, work: Sequence[Job[Any]], settings: Settings) -> list[Any]:
    timeout_s = max(LEAST_SETUP_TIMEOUT_S, settings.trial_timeout_s)
    with tempfile.TemporaryDirectory() as logs:
        flows = [step(Task(job, Path(logs, "log"), timeout_s)) for job in work]
        try:
            return gather(executor, flows)
        except BaseException:
            executor.reset()  # Or another job might open its log while the folder is removed.
            raise


def as_machines(
    options: Sequence[Backend], results: Sequence[Machine | TaskFailure]
) -> list[Machine]:
    return [
        Machine(
            backend.name, backend.device, f"{backend.name} is broken: {result}. Install it again"
        )
        if isinstance(result, TaskFailure)
        else result
        for backend, result in zip(options, results, strict=True)
    ]
