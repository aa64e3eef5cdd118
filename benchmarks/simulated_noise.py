"""Simulation: how often noise is crowned, and how often a true 3% gain is found.

It runs routetune's own race and finals against a simulated device, beside the rule that the lowest
mean wins. Every call has 3% noise, 2% of calls are spikes of 2 to 5 times, and the device drifts
by 10% over a sweep. A second case adds 3% noise to each window as a whole, which more calls cannot
average away.
"""

import argparse
import random
import statistics
from dataclasses import replace
from functools import partial

import numpy as np
from common import print_table

from routetune.evaluators.backends.interleaving import one_round
from routetune.evaluators.backends.results import Timing
from routetune.routes.route import Route
from routetune.search import finals
from routetune.search.objective import Objective
from routetune.search.race import Entrant, race
from routetune.storage.states import TrialState
from routetune.storage.trial_record import Trial

ROUTES, WAVE, LATENCY_MS = 24, 8, 2.0
OBJECTIVE = Objective()


class Device:
    def __init__(self, seed, gain, window_noise, windows):
        self.random = np.random.default_rng(seed)
        self.fast = int(self.random.integers(1, ROUTES))
        self.gain, self.window_noise = gain, window_noise
        self.slope, self.windows = self.random.choice([-0.1, 0.1]) / windows, 0

    def time(self, id, timed_ms, least_calls=3):
        self.windows += 1
        drift = 1 + np.clip(self.slope * self.windows, -0.1, 0.1)
        level = LATENCY_MS / (self.gain if id == self.fast else 1) * drift
        level *= self.random.normal(1, self.window_noise)
        calls = max(least_calls, int(timed_ms / LATENCY_MS))
        spikes = np.where(self.random.random(calls) < 0.02, self.random.uniform(2, 5, calls), 1)
        latencies = level * self.random.normal(1, 0.03, calls) * spikes
        return Timing(latencies.tolist(), float(latencies.sum()))

    def window(self, id, window):
        return self.time(id, window.timed_ms, window.least_calls)


def ours(seed, gain, window_noise):
    device, shuffler = Device(seed, gain, window_noise, windows=200), random.Random(seed)
    trials = []
    for start in range(0, ROUTES, WAVE):
        best = min(trials, key=lambda trial: trial.cost, default=None)
        entrants = [Entrant(id) for id in range(start, start + WAVE)]
        costs = race(
            entrants, best and (Entrant(best.id), best.cost), device.window, OBJECTIVE, shuffler
        )
        for id, cost in costs.items():
            trial = Trial(id, Route({"knob": str(id)} if id else {}), TrialState.ELIGIBLE)
            trials.append(replace(trial, cost=cost))
    finalists = [trials[0], *finals.challengers(trials)]
    costs = {trial.id: [] for trial in finalists}

    def play_until(rounds):
        while len(costs[0]) < rounds:
            turns = {id: partial(device.window, id, OBJECTIVE.final_window) for id in costs}
            for id, timing in one_round(turns, shuffler).items():
                costs[id].append(OBJECTIVE.cost(timing))
        return costs

    winner = finals.hold(finalists, play_until).winner
    return winner != 0, winner == device.fast


def lowest_mean(seed, gain, window_noise):
    device = Device(seed, gain, window_noise, windows=ROUTES)
    means = [statistics.fmean(device.time(id, 3000).latencies_ms) for id in range(ROUTES)]
    winner = means.index(min(means))
    return winner != 0, winner == device.fast


def rates(rule, sweeps, window_noise):
    """The share of equal sweeps that say faster, and of unequal ones that name the fast route."""
    false = sum(rule(seed, 1.0, window_noise)[0] for seed in range(sweeps))
    found = sum(rule(sweeps + seed, 1.03, window_noise)[1] for seed in range(sweeps))
    return false / sweeps, found / sweeps


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sweeps", type=int, default=1000)
    sweeps = parser.parse_args().sweeps
    rows = [
        [noise, name, *(f"{rate:.1%}" for rate in rates(rule, sweeps, window_noise))]
        for noise, window_noise in (("3% a call", 0), ("3% a call and 3% a window", 0.03))
        for name, rule in (("routetune", ours), ("lowest mean", lowest_mean))
    ]
    print_table(["Noise", "Rule", "Equal routes: says faster", "A true 3% gain: found"], rows)


if __name__ == "__main__":
    main()
