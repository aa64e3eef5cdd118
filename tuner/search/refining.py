"""Races the equivalent forms of regions alone, and writes the routes that follow from that."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from routetune.evaluators.analysis.findings import Region, SiteMap
from routetune.routes.route import Route
from routetune.routes.sites import Sites
from routetune.search.interval import speedup
from routetune.workers.executor import JobFailure
from routetune.workers.explain_jobs import Runtime
from routetune.workers.flows import Workers
from routetune.workers.region_jobs import build_forms, race_forms

MOST_REGIONS = 16
# A region alone is fused and laid out a little differently, so a smaller lead there means nothing.
_LEAST_LEAD = 1.03


@dataclass(frozen=True)
class Race:
    """One region's two forms, timed against each other."""

    region: Region
    plain_ms: float | None = None
    rewritten_ms: float | None = None
    rewrite_wins: bool | None = None
    """None if neither form is clearly the faster."""
    failure: str | None = None

    def __str__(self) -> str:
        region = self.region
        site = f"{region.rewrite} at {region.kind}, {region.description}"
        if self.failure:
            return f"{site}: {self.failure}"
        return f"{site}: {self.plain_ms:.4g} ms without, {self.rewritten_ms:.4g} ms with"


def race(
    site_maps: Sequence[SiteMap], runtime: Runtime, workers: Workers, trial: int
) -> list[Race]:
    """Build the regions furthest from their rooflines side by side, then time them one by one."""
    regions = [region for site_map in site_maps for region in site_map.regions]
    regions = sorted(regions, key=lambda region: -region.gap_ms)[:MOST_REGIONS]
    alone = not runtime.backend.builds_in_parallel
    builds = [
        workers.step(build_forms(runtime, region), trial, affinity=region.plain, alone=alone)
        for region in regions
    ]
    races = []
    for region, built in zip(regions, workers.gather(builds), strict=True):
        if isinstance(built, JobFailure):
            races.append(Race(region, failure=str(built)))
            continue
        timing = workers.step(race_forms(runtime, region), trial, affinity=region.plain, alone=True)
        try:
            races.append(_judged(region, *workers.complete(timing)))
        except JobFailure as failure:
            races.append(Race(region, failure=str(failure)))
        workers.release(region.plain)
    return races


def routes_from(winner: Route, site_maps: Sequence[SiteMap], races: Sequence[Race]) -> list[Route]:
    """The winner with each rewrite moved to the sites where it won, and then with all of them."""
    changes = {}
    for site_map in site_maps:
        now = Sites.parse(winner.get(site_map.rewrite, "off"))
        assert now is not None
        before = {kind for kind in site_map.kinds if kind in now}
        own = [each for each in races if each.region.rewrite == site_map.rewrite]
        won = {each.region.kind for each in own if each.rewrite_wins}
        lost = {each.region.kind for each in own if each.rewrite_wins is False}
        after = (before | won) - lost
        if after != before:
            changes[site_map.rewrite] = str(Sites.shortest(after, site_map.kinds))
    routes = [_changed(winner, {name: value}) for name, value in changes.items()]
    return [*routes, _changed(winner, changes)] if len(changes) > 1 else routes


def _changed(route: Route, changes: dict[str, str]) -> Route:
    off = (name for name, value in changes.items() if value == "off")
    return Route({**route, **changes}).without(*off)


def _judged(region: Region, plain_ms: list[float], rewritten_ms: list[float]) -> Race:
    gain = speedup(plain_ms, rewritten_ms)
    rewrite_wins = None
    if gain.low > 1 and gain.estimate >= _LEAST_LEAD:
        rewrite_wins = True
    elif gain.high < 1 and gain.estimate <= 1 / _LEAST_LEAD:
        rewrite_wins = False
    return Race(region, median(plain_ms), median(rewritten_ms), rewrite_wins)
