"""Simulation: how many builds each strategy needs on spaces over TensorRT 11.3's 215 knobs.

In each space a few changes help, two pairs help only together, and some hurt, crash or break
accuracy. Each build's cost is off by build variance, and by 0.3% of noise in timing it. A route's
gain is that of its knobs alone: build variance does not count. No engine is built.
"""

import argparse
import csv
import math
import random
import statistics
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from common import print_table

from routetune.routes import strategies
from routetune.routes.build_variance import weigh
from routetune.routes.knobs import Knob, Stage
from routetune.routes.space import Axis, Product, Space
from routetune.routes.strategies.base import Outcome
from routetune.routes.strategies.rebuilds import with_rebuilds
from routetune.routes.strategies.replay import replay

KNOBS = Path(__file__).parent.parent / "tests/data/knobs-11.3.tsv"
NOISE = 0.003


def real_space():
    """A knob with an open range gets its default and the next two integers."""
    axes = []
    for row in csv.DictReader(KNOBS.read_text().splitlines(), delimiter="\t"):
        values = tuple(row["values"].strip("[]").split("|"))
        if "int" in values or "..." in values:
            values = tuple(str(int(row["default"]) + step) for step in range(3))
        axes.append(Axis(Knob(row["option"], Stage.BUILD, row["default"], values), values))
    return Space((Product(tuple(axes)),))


class Device:
    def __init__(self, space, seed, pure_pair, spread=0.0):
        self.spread = spread
        self.random = rng = random.Random(seed)
        axes = iter(rng.sample(space.products[0].axes, 30))

        def change():
            axis = next(axes)
            return axis.knob.name, rng.choice([v for v in axis if v != axis.knob.default])

        helpers = [change() for _ in range(rng.randint(3, 5))]
        # Each effect is a set of changes that must all be made, and the factor on the cost.
        self.effects = [({each}, 1 - rng.uniform(0.02, 0.12)) for each in helpers]
        self.effects += [({each, change()}, 1 - rng.uniform(0.02, 0.06)) for each in helpers[:2]]
        if pure_pair:
            self.effects.append(({change(), change()}, 1 - rng.uniform(0.02, 0.06)))
        self.best = math.prod(factor for _, factor in self.effects)
        self.effects += [({change()}, 1 + rng.uniform(0.02, 0.30)) for _ in range(5)]
        self.crashes, self.breaks = {change(), change()}, {change(), change()}
        self.effects.append(({min(self.breaks)}, 0.9))  # A wrong engine that is tempting.

    def true_cost(self, route):
        changes = set(route.items())
        return math.prod(factor for needed, factor in self.effects if needed <= changes)

    def __call__(self, route):
        if not self.crashes.isdisjoint(route.items()):
            return Outcome()
        broken = not self.breaks.isdisjoint(route.items())
        chance = self.random.gauss(1, math.hypot(NOISE, self.spread))
        return Outcome(self.true_cost(route) * chance, not broken, broken)


class IdleDevice(Device):
    """No knob does anything."""

    def __init__(self, seed, spread):
        self.random, self.spread = random.Random(seed), spread
        self.effects, self.crashes, self.breaks = [], set(), set()


def sweep(name, space, seed, device):
    """Return the builds and, for `auto`, whether the verdict credits a knob that does nothing."""
    search = strategies.start(name, space, seed)
    if name != "auto":
        return replay(search, device, most=2000), math.nan
    tried = replay(with_rebuilds(search), device, most=2000)
    winner = min(tried, key=lambda route: tried[route].rank)
    costs = {route: outcome.cost for route, outcome in tried.items() if outcome.cost}
    matter = {change for needed, _ in device.effects for change in needed}
    credited = {(credit.knob, credit.value) for credit in weigh(winner, costs).credits}
    return tried, bool(credited - matter)


def run(name, space, seed, pure_pair=False, spread=0.0):
    """Return the builds to 95% of the gain, all builds, the leader's share, and a false credit."""
    device = Device(space, seed, pure_pair, spread)
    tried, is_miscredited = sweep(name, space, seed, device)
    reached, rank, share = math.inf, math.inf, 0
    for builds, (route, outcome) in enumerate(tried.items(), 1):
        if outcome.rank < rank:
            rank, share = outcome.rank, (1 - device.true_cost(route)) / (1 - device.best)
            if share >= 0.95:
                reached = min(reached, builds)
    return reached, len(tried), share, is_miscredited


def how_often(happened):
    return f"{statistics.fmean(happened):.1%}".replace("nan%", "-")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spaces", type=int, default=40)
    parser.add_argument(
        "--pure-pair", action="store_true", help="add a pair of which neither helps alone"
    )
    parser.add_argument("--spread", type=float, default=0.02, help="between builds (default 0.02)")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("searches", nargs="*", default=["auto", "fast", "mixed", "mixed-fast"])
    arguments = parser.parse_args()
    space, rows = real_space(), []
    seeds, spread = range(arguments.spaces), arguments.spread
    for name in arguments.searches:
        with ProcessPoolExecutor(arguments.jobs) as pool:
            one = partial(run, name, space, pure_pair=arguments.pure_pair, spread=spread)
            runs = list(pool.map(one, seeds))
            devices = [IdleDevice(seed, spread) for seed in seeds]
            idle = list(pool.map(partial(sweep, name, space), seeds, devices))
        reached, builds, share, _ = map(statistics.median, zip(*runs, strict=True))
        ever = sum(each[0] < math.inf for each in runs) / len(runs)
        rows.append(
            [
                name,
                f"{reached:g}".replace("inf", "never"),
                f"{ever:.0%}",
                f"{builds:g}",
                f"{share:.0%}",
                how_often(each[3] for each in runs),
                f"{statistics.median(len(tried) for tried, _ in idle):g}",
                how_often(is_miscredited for _, is_miscredited in idle),
            ]
        )
    print_table(
        [
            "Search",
            "Builds to 95% of the gain",
            "Spaces where it gets there",
            "Builds in all",
            "Gain at the end",
            "Sweeps that credit an idle knob",
            "Builds if no knob matters",
            "Of those, credit one",
        ],
        rows,
    )


if __name__ == "__main__":
    main()
