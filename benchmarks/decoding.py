"""What the decoder benchmarks share: bundles, and an outside clock."""

import statistics
import time
from functools import partial

from common import route_text, tune, winner_of

from routetune.evaluators.backends.interleaving import interleaved, wall_ms

ROUNDS = 5


def bundle_of(model, name, *flags):
    """Sweep and export. Return the bundle's path, and the winner as the sweep reports it."""
    workdir, bundle = model.parent / f"work-{name}", model.parent / f"{name}.bundle"
    result, seconds = tune("sweep", model, *flags, "--workdir", workdir)
    tune("export", "--format", "bundle", "-o", bundle, "--workdir", workdir)
    for trial in result["trials"]:
        outcome = trial.get("reason") or trial.get("tokens_per_s") or trial["status"]
        print(f"{name}, {seconds:.0f} s: {route_text(trial['route'])}: {outcome}", flush=True)
    return bundle, winner_of(result)


def gpu_to_ourselves():
    """Keep this user's sweeps off the GPU meanwhile."""
    from routetune.evaluators.backends import gpu, watch
    from routetune.evaluators.backends.base import Machine

    return watch.gpu_lock(gpu.describe(Machine("", "cuda:0")).gpu_uuid, exclusive=True)


def seconds_of(calls, pause_s=0):
    """Each call's median wall time, over interleaved rounds after one to warm up."""

    def after_a_pause(call):
        time.sleep(pause_s)
        return wall_ms(call) / 1000

    times = interleaved({name: partial(after_a_pause, calls[name]) for name in calls}, 1 + ROUNDS)
    return {name: statistics.median(each[1:]) for name, each in times.items()}


def reported_seconds(winner, new_tokens):
    """How long the sweep's figures say that one answer takes."""
    return winner["first_token_ms"] / 1000 + (new_tokens - 1) / winner["tokens_per_s"]
