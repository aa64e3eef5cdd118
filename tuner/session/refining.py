"""Lets a winner's profile choose the regions to race."""

from dataclasses import dataclass
from functools import partial

from routetune.evaluators.diagnosis.findings import Gap
from routetune.routes.route import Route
from routetune.search import refining
from routetune.search.refining import Race
from routetune.session.plan import Plan
from routetune.session.profiling import Profiler
from routetune.session.session import Say
from routetune.session.workload import workload_of
from routetune.storage.folder import WorkFolder
from routetune.storage.trial_record import TrialRecord
from routetune.workers.explain_jobs import Runtime
from routetune.workers.region_jobs import SurveySites
from routetune.workers.tasks import Executor, TaskFailure
from routetune.workers.workers import Workers

# Sites with less than this share of the time to gain could not make a winner really faster.
_LEAST_GAP = 0.01


@dataclass(frozen=True)
class Proposal:
    """The races that were held, and the routes that are worth trying after them."""

    races: list[Race]
    routes: list[Route]
    notes: list[str]


def propose(
    sweep: str,
    plan: Plan,
    winner: TrialRecord,
    folder: WorkFolder,
    executor: Executor,
    profiler: Profiler,
    say: Say,
) -> Proposal:
    """Raises TaskFailure if the winner cannot be profiled."""
    recipe = winner.recipe
    assert recipe is not None
    layers, work = profiler.layers(winner)
    timed = list(zip(layers, work, strict=True))
    peaks = profiler.peaks(timed, winner.id)
    gaps = []
    for layer, needed in timed:
        floor_ms = peaks.floor(needed).ms if peaks and needed else 0.0
        gaps.append(Gap(layer.nodes, max(0.0, layer.time_ms - floor_ms)))

    say("Cutting out the regions furthest from their floors")
    workers = Workers(executor, partial(folder.log, sweep), plan.settings.trial_timeout_s)
    # One that the level of `fusion` brings with it is not the route's to limit.
    names = [n for n in plan.model.rewrites if n in winner.route or n not in recipe.rewrites]
    least_gap_ms = _LEAST_GAP * sum(layer.time_ms for layer in layers)
    model = plan.model_path, recipe, workload_of(plan, folder)
    scratch = folder.scratch(sweep) / "regions"
    jobs = [SurveySites(*model, name, gaps, least_gap_ms, scratch / name) for name in names]
    surveys, notes = [], list(profiler.notes)
    results = workers.gather([workers.step(job, winner.id) for job in jobs])
    for name, result in zip(names, results, strict=True):
        if isinstance(result, TaskFailure):
            notes.append(f"The sites of {name} were not raced: {result}.")
        else:
            surveys.append(result)

    say("Racing their forms")
    runtime = Runtime(plan.backend, recipe, plan.machine.gpu_uuid)
    races = refining.race(surveys, runtime, workers, winner.id)
    return Proposal(races, refining.routes_from(winner.route, surveys, races), notes)
