"""Simulation: how many builds each strategy needs on spaces over TensorRT 11.3's 215 knobs.

In each space a few changes help, two pairs help only together, and some hurt, crash or break
accuracy. Costs carry 0.3% noise. No engine is built.
"""

import argparse
import csv
import math
import random
import statistics
from pathlib import Path

from common import print_table

from routetune.routes import strategies
from routetune.routes.knobs import Knob, Stage
from routetune.routes.space import Axis, Product, Space
from routetune.routes.strategies.base import Outcome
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
    def __init__(self, space, seed, pure_pair):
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
        return Outcome(self.true_cost(route) * self.random.gauss(1, NOISE), not broken, broken)


def run(name, space, seed, pure_pair=False):
    """Return the builds until the leader has 95% of the gain, all builds, and its last share."""
    device = Device(space, seed, pure_pair)
    tried = replay(strategies.start(name, space, seed), device, most=2000)
    reached, rank, share = math.inf, math.inf, 0
    for builds, (route, outcome) in enumerate(tried.items(), 1):
        if outcome.rank < rank:
            rank, share = outcome.rank, (1 - device.true_cost(route)) / (1 - device.best)
            if share >= 0.95:
                reached = min(reached, builds)
    return reached, len(tried), share


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spaces", type=int, default=200)
    parser.add_argument(
        "--pure-pair", action="store_true", help="add a pair of which neither helps alone"
    )
    parser.add_argument("searches", nargs="*", default=["auto", "fast", "mixed", "mixed-fast"])
    arguments = parser.parse_args()
    space, rows = real_space(), []
    for name in arguments.searches:
        runs = [run(name, space, seed, arguments.pure_pair) for seed in range(arguments.spaces)]
        reached, builds, share = (statistics.median(column) for column in zip(*runs, strict=True))
        ever = sum(each[0] < math.inf for each in runs) / len(runs)
        rows.append(
            [
                name,
                f"{reached:g}".replace("inf", "never"),
                f"{ever:.0%}",
                f"{builds:g}",
                f"{share:.0%}",
            ]
        )
    print_table(
        [
            "Search",
            "Builds to 95% of the gain",
            "Spaces where it gets there",
            "Builds in all",
            "Gain at the end",
        ],
        rows,
    )


if __name__ == "__main__":
    main()
