"""Lets a winner's profile choose the regions to race."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from routetune.configs.disk import writing
from routetune.evaluators import passes
from routetune.evaluators.analysis.findings import Gap
from routetune.routes.knobs import KERNELS
from routetune.routes.route import Route
from routetune.routes.sites import Sites
from routetune.search import refining
from routetune.search.budget import Budget
from routetune.search.refining import Race
from routetune.search.trials import Trials
from routetune.session.profiling import Profiler
from routetune.storage.trial_record import Trial
from routetune.workers.executor import JobFailure
from routetune.workers.explain_jobs import Runtime
from routetune.workers.region_jobs import map_sites

# Sites with less than this share of the time to gain could not make a winner really faster.
_LEAST_GAP = 0.01


@dataclass(frozen=True)
class Proposal:
    """The races that were held, and the routes that are worth trying after them."""

    races: list[Race]
    routes: list[Route]
    notes: list[str]


@dataclass(frozen=True)
class Refiner:
    """Finds the sites at which the rewrites of one open sweep win."""

    profiler: Profiler

    def last_routes(
        self, trials: Trials, budget: Budget, note: Callable[[Sequence[str]], None]
    ) -> list[Route]:
        """What a default search tries last. It has tried each rewrite everywhere and nowhere."""
        best = trials.best
        if best is None or budget.spent() or not budget.is_half_left():
            return []
        inherited = {warm_start.route for warm_start in self.profiler.session.plan.warm_starts}
        own = (trial.route for trial in trials if trial.route not in inherited)
        if begun := [route for route in own if _names_sites(route)]:
            return begun  # An earlier run has held the races.
        try:
            return self.propose(best, least_kinds=2).routes
        except JobFailure as failure:
            note([f"No rewrite was tried at some sites only, since profiling failed: {failure}."])
            return []

    def propose(self, winner: Trial, *, least_kinds: int = 1) -> Proposal:
        """Race the rewrites with so many kinds of site. Raises JobFailure if profiling fails."""
        session, say = self.profiler.session, self.profiler.say
        recipe, plan, workers = winner.recipe, session.plan, session.workers
        assert recipe is not None
        gaps, total_ms = self._gaps(winner)

        say("Cutting out the regions furthest from their rooflines")
        names = [name for name in plan.model.rewrites if self._may_move(name, winner)]
        model = plan.model_path, recipe, session.workload
        wanted = gaps, _LEAST_GAP * total_ms, least_kinds
        scratch = session.scratch / "regions"
        jobs = [map_sites(*model, name, *wanted, scratch / name) for name in names]
        site_maps, notes = [], list(self.profiler.notes)
        results = workers.gather([workers.step(job, winner.id) for job in jobs])
        for name, result in zip(names, results, strict=True):
            if isinstance(result, JobFailure):
                notes.append(f"The sites of {name} were not raced: {result}.")
            else:
                site_maps.append(result)

        say("Racing their forms")
        if passes.kernels().keys() & names:  # A form with no marked region is still a plain plan.
            recipe = replace(recipe, build_options={**recipe.build_options, KERNELS: "on"})
        runtime = Runtime(plan.backend, recipe, plan.machine.gpu_uuid)
        races = refining.race(site_maps, runtime, workers, winner.id)
        self._log(winner, [*notes, *races])
        return Proposal(races, refining.routes_from(winner.route, site_maps, races), notes)

    def _log(self, trial: Trial, lines: Sequence[object]) -> None:
        log = self.profiler.session.log_of(trial.id)
        with writing(log), log.open("a", encoding="utf-8", errors="replace") as file:
            file.writelines(f"{line}\n" for line in lines)

    def _gaps(self, winner: Trial) -> tuple[list[Gap], float]:
        """How far each layer is from its roofline, and the time of them all."""
        layers, work = self.profiler.layers(winner)
        timed = list(zip(layers, work, strict=True))
        peaks = self.profiler.peaks(timed, winner.id)
        gaps = []
        for layer, needed in timed:
            roofline_ms = peaks.roofline(needed).ms if peaks and needed else 0.0
            gaps.append(Gap(layer.nodes, max(0.0, layer.time_ms - roofline_ms)))
        return gaps, sum(layer.time_ms for layer in layers)

    def _may_move(self, name: str, winner: Trial) -> bool:
        """One that the level of `fusion` brings with it is not the route's to limit."""
        assert winner.recipe is not None
        knob = self.profiler.session.plan.catalog.knobs.get(name)
        is_on_offer = knob is not None and knob.automatic and name not in winner.recipe.rewrites
        return name in winner.route or is_on_offer


def _names_sites(route: Route) -> bool:
    return any(sites.kinds for value in route.values() if (sites := Sites.parse(value)))
