"""The jobs that race regions. Each imports its runtime as it runs."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from routetune.evaluators.analysis.findings import Gap, Region, SiteMap
from routetune.evaluators.backends import timing, watch
from routetune.evaluators.backends.interleaving import interleaved
from routetune.evaluators.backends.runner import Runner
from routetune.evaluators.data.samples.workload import Workload
from routetune.evaluators.passes.recipe import Recipe
from routetune.workers.executor import job
from routetune.workers.explain_jobs import Runtime

_ROUNDS = 8
_WINDOW = timing.Window(warm_up_ms=5, timed_ms=15)
_open: dict[Path, tuple[ExitStack, list[Runner]]] = {}
"""The two engines of each region that this worker has built and not yet timed."""


@job("cutting out regions", reads_models=True)
def map_sites(
    source: Path,
    recipe: Recipe,
    workload: Workload,
    rewrite: str,
    gaps: Sequence[Gap],
    least_gap_ms: float,
    least_kinds: int,
    folder: Path,
) -> SiteMap:
    """Find one rewrite's sites, and write the regions that are worth a race."""
    from routetune.evaluators.analysis.regions import SiteMapper

    mapper = SiteMapper(source, recipe, workload, rewrite, folder)
    return mapper.map(gaps, least_gap_ms, least_kinds)


@job("building a region")
def build_forms(runtime: Runtime, region: Region) -> None:
    """Build a region's two forms, and keep them open for `race_forms`."""
    _open_forms(runtime, region)


@job("timing a region")
def race_forms(runtime: Runtime, region: Region) -> tuple[list[float], list[float]]:
    """Return each round's median time of the plain form, and of the rewritten one."""
    _open_forms(runtime, region)
    stack, runners = _open.pop(region.plain)
    measure = timing.measure_between_others if runtime.gpu_uuid else timing.measure
    with stack, watch.gpu_lock(runtime.gpu_uuid, exclusive=True):
        forms = {form: partial(measure, runners[form], _WINDOW) for form in (0, 1)}
        plain, rewritten = interleaved(forms, _ROUNDS).values()
    return [each.median_ms for each in plain], [each.median_ms for each in rewritten]


def _open_forms(runtime: Runtime, region: Region) -> None:
    """Build both forms and compile their kernels, unless this worker holds them."""
    from routetune.evaluators.analysis import archives

    if region.plain in _open:
        return
    with ExitStack() as stack:
        runners = []
        for model in (region.plain, region.rewritten):
            runners.append(stack.enter_context(runtime.engine_of(model, region.profiles)))
            with watch.gpu_lock(runtime.gpu_uuid, exclusive=False):
                runners[-1].bind(archives.read(region.inputs))
        _open[region.plain] = stack.pop_all(), runners
