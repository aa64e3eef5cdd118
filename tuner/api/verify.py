"""Proves a bundle on this machine: its checksums, its fit, and then its sample."""

import tempfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from routetune.api.documents import SCHEMA
from routetune.configs import values
from routetune.configs.settings import Settings
from routetune.configs.values import PathLike
from routetune.evaluators.data.samples.workload import Sample, Workload
from routetune.evaluators.gate.criteria import Criteria
from routetune.runtime.contents import Contents
from routetune.runtime.parts_contents import PartsContents
from routetune.session.survey import as_machines, run_all
from routetune.storage import bundle
from routetune.storage.errors import BundleError
from routetune.workers.device_jobs import Replay
from routetune.workers.executor import JobFailure
from routetune.workers.jobs import Describe
from routetune.workers.part_jobs import Assembly, PartEngine, ReplayWhole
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
    contents: Contents | PartsContents
    with tempfile.TemporaryDirectory() as folder, LocalPool(1) as pool:
        if bundle.has_parts(source):
            contents = PartsContents.unpack(source, Path(folder), device, libraries)
        else:
            contents = Contents.unpack(source, Path(folder), device, libraries)
        if model:
            contents.require_model(Path(model))
        if isinstance(contents, PartsContents):
            found = _replay_whole(contents, allow, settings, pool)
        else:
            found = _replay(contents, allow, settings, pool)
    measured = contents.manifest.measurements
    if "profiles" in measured:
        recorded_ms = measured["profiles"][0]["median_ms"]
    else:
        recorded_ms = measured["latency_ms"]["median"]
    if slack is not None and found.latency_ms > recorded_ms * (1 + slack):
        fault = (
            f"a call takes {found.latency_ms:.4g} ms, which is more than {100 * slack:g}% above "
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
        "hardware": found.hardware,
        "loss": found.loss,
        "latency_ms": found.latency_ms,
        "recorded_latency_ms": recorded_ms,
        "differences": found.differences,
    }


@dataclass(frozen=True)
class _Replayed:
    """What a bundle did on this machine."""

    hardware: str
    differences: list[str]
    loss: float | None
    latency_ms: float


def _replay(
    contents: Contents, allow: Collection[str], settings: Settings, pool: LocalPool
) -> _Replayed:
    manifest, backend = contents.manifest, contents.backend
    (here,) = as_machines([backend], run_all(pool, [Describe(backend)], settings))
    allowed = contents.require_fit(here, allow)
    criteria = _with_own_metric(contents, settings.metric.get(""))
    workload = Workload(contents.folder, manifest.info)
    workload.finish([Sample("its sample", (0,), (0,))])
    _require_sample(workload, contents.path)
    job = Replay(
        backend, contents.engine, contents.kernels, manifest.run_settings, workload, criteria
    )
    (replayed,) = run_all(pool, [job], settings)
    fault = str(replayed) if isinstance(replayed, JobFailure) else criteria.reason(replayed[0])
    if fault:
        raise _fails(contents.path, fault)
    accuracy, latency_ms = replayed
    return _Replayed(here.hardware, allowed, accuracy.loss, latency_ms)


def _replay_whole(
    contents: PartsContents, allow: Collection[str], settings: Settings, pool: LocalPool
) -> _Replayed:
    """Each part on its own sample, then the whole against the reference's answers."""
    parts = [_replay(part, allow, settings, pool) for part in contents.parts.values()]
    pool.reset()
    engines = {
        name: PartEngine(
            p.backend, p.engine, p.manifest.run_settings, p.kernels, p.manifest.info.inputs
        )
        for name, p in contents.parts.items()
    }
    job = ReplayWhole(Assembly(engines, contents.folder), contents.folder)
    (replayed,) = run_all(pool, [job], settings)
    if isinstance(replayed, JobFailure):
        raise _fails(contents.path, str(replayed))
    loss, latency_ms = replayed
    bound = min((contents.manifest.score.sample_bounds or {}).values(), default=0.0)
    if loss > bound:
        raise _fails(contents.path, f"wer is {loss:.3g}, and was under {bound:.3g} in its sweep")
    differences = dict.fromkeys(each for part in parts for each in part.differences)
    return _Replayed(parts[0].hardware, list(differences), loss, latency_ms)


def _fails(source: Path, fault: str) -> BundleError:
    return BundleError(f"{source} fails on its own sample", [fault], "Do not deploy it.")


def _require_sample(workload: Workload, source: Path) -> None:
    try:
        workload.inputs(0)
        workload.reference(0)
    except (OSError, ValueError, EOFError) as error:
        raise bundle.damaged(source, [f"its sample cannot be read ({error})"]) from None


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
