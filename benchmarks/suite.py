"""`tune sweep MODEL`, with no routes given, against the default route and hand-made fp16.

Sweeps may run side by side, taking turns on the GPU to time. The figures come from afterwards:
each model's engines are loaded in one fresh process on an idle GPU, and timed in shuffled rounds.
A run that was cut short carries on where it stopped.
"""

import argparse
import os
import random
import statistics
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import Manager
from pathlib import Path

import models
from common import fresh, print_table, route_text, save, tune, winner_of

from routetune.evaluators import backends, timing
from routetune.evaluators.backends import watch
from routetune.evaluators.metrics import Metric
from routetune.search.interval import speedup
from routetune.search.rig import workload_of
from routetune.storage.folder import WorkFolder
from routetune.verbs.reopening import recorded_setup

ROUNDS = 10
VISIT = timing.Visit(warm_up_ms=20, timed_ms=50)
BASELINES = ("half", "half_io")


def opened(name, folder):
    work = WorkFolder.at(folder / f"suite-{name}")
    with work.ledger() as ledger:
        setup = recorded_setup(ledger.sweep(None))
    return work, setup, workload_of(setup, work)


def as_half(inputs):
    return {k: v.astype("float16") if v.dtype.kind == "f" else v for k, v in inputs.items()}


def build_baselines(name, folder):
    """Build, compile and gate both hand-made engines. Return their worst losses."""
    _, setup, workload = opened(name, folder)
    losses = {}
    for kind in BASELINES:
        plan = folder / f"{name}.{kind}.plan"
        setup.backend.build(plan.with_suffix(".onnx"), {}, setup.info.profiles, plan)
        runner = setup.backend.open(plan, {}, folder / f"{name}.half.kernels")
        for index, _ in workload.gated():
            inputs = workload.inputs(index)
            with watch.turn(setup.machine.gpu_uuid, alone=False):
                output = runner.run(as_half(inputs) if kind == "half_io" else inputs)["output"]
            loss = Metric().loss(output, workload.reference(index)["output"])
            losses[kind] = max(loss, losses.get(kind, 0))
        runner.close()
    return losses


def time_together(name, folder, result, all_loaded):
    """Return each engine's median in every round."""
    work, setup, workload = opened(name, folder)
    runners, store = {}, work.engines
    for kind, trial in (("default", result["trials"][0]), ("winner", winner_of(result))):
        sha256, options = trial["engine_sha256"], setup.run_options(trial["route"])
        runners[kind] = setup.backend.open(store.path(sha256), options, store.cache_path(sha256))
    for kind in BASELINES:
        plan, kernels = folder / f"{name}.{kind}.plan", folder / f"{name}.half.kernels"
        runners[kind] = setup.backend.open(plan, {}, kernels)
    for kind, runner in runners.items():
        inputs = workload.timed_inputs()
        runner.bind(as_half(inputs) if kind == "half_io" else inputs)
    medians, shuffler = {kind: [] for kind in runners}, random.Random(0)
    all_loaded.wait(300)
    with watch.turn(setup.machine.gpu_uuid, alone=True):
        for _ in range(ROUNDS):
            for kind in shuffler.sample(list(runners), len(runners)):
                medians[kind].append(timing.measure(runners[kind], VISIT).median_ms)
    return medians


def sweep(name, arguments):
    folder, jobs = arguments.folder, max(2, round(2.5 * os.cpu_count() / arguments.at_once))
    options = ["--backend", arguments.backend, "--jobs", min(jobs, os.cpu_count())]
    result, seconds = tune(
        "sweep", folder / f"{name}.onnx", *options, "--workdir", folder / f"suite-{name}"
    )
    print(
        f"{name}: {len(result['trials'])} trials in {seconds:.0f} s, {result['speedup']}",
        flush=True,
    )
    return result | {"baseline_losses": fresh(build_baselines, name, folder)}


def report(results):
    rows, gains = [], {kind: [] for kind in ("default", *BASELINES)}
    for name, result in results.items():
        times, winner = result["medians"], winner_of(result)
        ratios = {kind: speedup(times[kind], times["winner"]) for kind in gains}
        for kind, ratio in ratios.items():
            gains[kind].append(ratio.estimate)
        rows.append(
            [
                models.SUITE.get(name, name),
                *(
                    f"{statistics.median(times[kind]):.3f}"
                    for kind in ("default", "half", "winner")
                ),
                f"{ratios['default'].estimate:.2f}×",
                "{0.estimate:.2f}× ({0.low:.2f} to {0.high:.2f})".format(ratios["half"]),
                f"{ratios['half_io'].estimate:.2f}×",
                f"{result['baseline_losses']['half']:.4f}",
                f"{winner['loss']:.4f}",
                route_text(winner["route"]),
            ]
        )
    means = (f"{statistics.geometric_mean(column):.2f}×" for column in gains.values())
    rows.append(["Geometric mean", "", "", "", *means, "", "", ""])
    headings = [
        "Model",
        "Default ms",
        "Plain fp16 ms",
        "Winner ms",
        "Over default",
        "Over plain fp16",
    ]
    print_table(
        [*headings, "Over fp16 with half I/O", "Plain `rel`", "Winner `rel`", "Winner"], rows
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for models and work folders")
    parser.add_argument("names", nargs="*", default=list(models.SUITE))
    parser.add_argument("--at-once", type=int, default=1, help="sweeps side by side")
    parser.add_argument(
        "--backend", default="tensorrt-rtx", choices=[b.name for b in backends.candidates()]
    )
    parser.add_argument("--save", help="write every sweep's JSON here")
    arguments = parser.parse_args()
    models.export_all(arguments.names, arguments.folder, half=True)
    with ThreadPoolExecutor(arguments.at_once) as pool:
        swept = pool.map(lambda name: sweep(name, arguments), arguments.names)
        results = dict(zip(arguments.names, swept, strict=True))
    save(arguments.save, results)
    with Manager() as manager, ThreadPoolExecutor(len(results)) as pool:
        barrier = manager.Barrier(len(results))
        timed = pool.map(
            lambda n: fresh(time_together, n, arguments.folder, results[n], barrier), results
        )
        for result, medians in zip(results.values(), timed, strict=True):
            result["medians"] = medians
    save(arguments.save, results)
    report(results)


if __name__ == "__main__":
    main()
