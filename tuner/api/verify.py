"""Proves a bundle on this machine: its checksums, its fit, and then its sample."""

import tempfile
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from routetune.api.documents import SCHEMA
from routetune.configs import values
from routetune.configs.settings import Settings
from routetune.configs.values import PathLike
from routetune.evaluators.backends.base import Machine
from routetune.evaluators.data.samples.workload import Sample, Workload
from routetune.evaluators.gate.criteria import Criteria
from routetune.runtime.contents import Contents
from routetune.session.survey import as_machines, run_all
from routetune.storage import bundle
from routetune.storage.errors import BundleError
from routetune.workers.device_jobs import replay
from routetune.workers.executor import JobFailure
from routetune.workers.jobs import describe
from routetune.workers.pool import LocalPool


def verify(
    path: PathLike,
    *,
    model: PathLike | None = None,
    device: str | None = None,
    plugins: Sequence[PathLike] = (),
    metric: str | None = None,
    allow: Collection[str] = (),
    tolerance: str | float | None = None,
) -> dict[str, Any]:
    """Check a bundle, in a child process. Return what was measured, or raise BundleError.

    With a `tolerance`, such as "5%", it also fails if it is that much slower than it was.
    """
    slack = None if tolerance is None else values.for_flag("--tolerance", values.drop, tolerance)
    settings = Settings().updated({"metric": metric})
    source = Path(path).expanduser()
    libraries = [values.path(each) for each in plugins]
    with tempfile.TemporaryDirectory() as folder, LocalPool(1) as pool:
        contents = Contents.unpack(source, Path(folder), device, libraries)
        if model:
            contents.require_model(Path(model))
        fits = [_fit(each, allow, settings, pool) for each in contents.engines.values()]
        for part in contents.parts.values():
            _replay(part, settings, pool)
        loss, latency_ms = _replay(contents, settings, pool)
    measured = contents.manifest.measurements
    if "profiles" in measured:
        recorded_ms = measured["profiles"][0]["median_ms"]
    else:
        recorded_ms = measured["latency_ms"]["median"]
    if slack is not None and latency_ms > recorded_ms * (1 + slack):
        fault = (
            f"a call takes {latency_ms:.4g} ms, which is more than {100 * slack:g}% above "
            f"the {recorded_ms:.4g} ms of its sweep"
        )
        advice = "Stop other work on this machine and verify again, or run `tune recheck`."
        raise BundleError(f"{source} is slower than it was", [fault], advice)
    return {
        "schema": SCHEMA,
        "verified": True,
        "bundle": str(source),
        "route": dict(contents.manifest.route),
        "model": contents.manifest_json["model"],
        "hardware": fits[0][0].hardware,
        "loss": loss,
        "latency_ms": latency_ms,
        "recorded_latency_ms": recorded_ms,
        "differences": list(dict.fromkeys(each for _, allowed in fits for each in allowed)),
    }


def _fit(
    contents: Contents, allow: Collection[str], settings: Settings, pool: LocalPool
) -> tuple[Machine, list[str]]:
    """This machine, and the ways in which it is allowed to differ."""
    backend = contents.backend
    (here,) = as_machines([backend], run_all(pool, [describe(backend)], settings))
    return here, contents.require_fit(here, allow)


def _replay(contents: Contents, settings: Settings, pool: LocalPool) -> tuple[float | None, float]:
    """The loss on its own samples, and the median time."""
    criteria = _with_own_metric(contents, settings.metric.get(""))
    job = replay(contents.program, contents.manifest.run_settings, _workload(contents), criteria)
    (replayed,) = run_all(pool, [job], settings)
    fault = str(replayed) if isinstance(replayed, JobFailure) else criteria.reason(replayed[0])
    if fault:
        raise BundleError(f"{contents.path} fails on its own sample", [fault], "Do not deploy it.")
    accuracy, latency_ms = replayed
    return accuracy.loss, latency_ms


def _workload(contents: Contents) -> Workload:
    workload = Workload(contents.folder, contents.manifest.info)
    count = max(1, len(list(contents.folder.glob("*.out.0.npy"))))
    workload.finish([Sample("its sample", (0,), (0,))] * count)
    try:
        for index in range(count):
            workload.inputs(index)
            workload.reference(index)
    except (OSError, ValueError, EOFError) as error:
        raise bundle.damaged(contents.path, [f"its sample cannot be read ({error})"]) from None
    return workload


def _with_own_metric(contents: Contents, function: str | None) -> Criteria:
    checks = []
    for check in contents.manifest.checks:
        if ":" in check.metric.name:
            if function is None:
                fault = f"it was gated by the function '{check.metric.label}'"
                advice = "Give that with --metric module:function."
                raise BundleError(f"{contents.path} cannot be checked", [fault], advice)
            check = replace(check, metric=replace(check.metric, name=function))
        checks.append(check)
    return Criteria(tuple(checks), contents.manifest.score)
