"""`tune sweep MODEL`, with no routes given, against the default route and hand-made fp16.

Sweeps may run side by side, taking turns on the GPU to time. The figures come from afterwards:
each model's engines are loaded in one fresh process on an idle GPU, and timed in shuffled rounds.
A run that was cut short carries on where it stopped.
"""

import argparse
import random
import statistics
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import Manager
from pathlib import Path

import models
import numpy as np
import onnx_ir
from common import fresh, print_table, route_text, save, tune, winner_of

from routetune.evaluators import backends
from routetune.evaluators.backends import timing, watch
from routetune.evaluators.gate.metrics import Metric
from routetune.search.interval import speedup
from routetune.search.rig import workload_of
from routetune.storage.folder import WorkFolder
from routetune.verbs.reopening import recorded_setup

ROUNDS = 10
VISIT = timing.Window(warm_up_ms=20, timed_ms=50)
BASELINES = ("half", "half_io")


def opened(name, folder):
    work = WorkFolder.at(folder / f"suite-{name}")
    with work.ledger() as ledger:
        setup = recorded_setup(ledger.sweep(None))
    return work, setup, workload_of(setup, work)


def as_half(inputs):
    return {k: v.astype("float16") if v.dtype.kind == "f" else v for k, v in inputs.items()}


def build_baselines(name, folder, backend):
    """Build both hand-made engines, and compile their kernels."""
    for kind in BASELINES:
        plan = folder / f"{name}.{kind}.plan"
        if not plan.exists():
            backend.build(plan.with_suffix(".onnx"), {}, (), draft := plan.with_suffix(".draft"))
            draft.replace(plan)
        runner = backend.open(plan, {}, folder / f"{name}.half.kernels")
        inputs = onnx_ir.load(plan.with_suffix(".onnx")).graph.inputs
        runner.bind({each.name: np.ones(each.shape.numpy(), each.dtype.numpy()) for each in inputs})
        runner.close()


def worst_loss(runner, workload):
    return max(
        Metric().loss(runner.run(workload.inputs(n))["output"], workload.reference(n)["output"])
        for n, _ in workload.gated()
    )


def time_together(name, folder, result, all_loaded):
    """Return each engine's median in every round, and plain fp16's loss."""
    work, setup, workload = opened(name, folder)
    runners, store = {}, work.engines
    for kind, trial in (("default", result["trials"][0]), ("winner", winner_of(result))):
        sha256, options = trial["engine_sha256"], setup.run_options(trial["route"])
        runners[kind] = setup.backend.open(store.path(sha256), options, store.cache_path(sha256))
    for kind in BASELINES:
        plan, kernels = folder / f"{name}.{kind}.plan", folder / f"{name}.half.kernels"
        runners[kind] = setup.backend.open(plan, {}, kernels)
    loss = worst_loss(runners["half"], workload)
    for kind, runner in runners.items():
        inputs = workload.timed_inputs()
        runner.bind(as_half(inputs) if kind == "half_io" else inputs)
    medians, shuffler = {kind: [] for kind in runners}, random.Random(0)
    all_loaded.wait(300)
    with watch.gpu_lock(setup.machine.gpu_uuid, exclusive=True):
        for _ in range(ROUNDS):
            for kind in shuffler.sample(list(runners), len(runners)):
                medians[kind].append(timing.measure(runners[kind], VISIT).median_ms)
    all_loaded.wait(300)  # A process that ends would disturb the next one's times.
    return {"medians": medians, "half_loss": loss}


def sweep(name, arguments):
    folder = arguments.folder
    models.export_all([name], folder, half=True)
    (backend,) = backends.candidates(arguments.backend, arguments.device)
    options = ["--workdir", folder / f"suite-{name}"]
    for flag in ("backend", "device", "jobs", "budget"):
        options += [f"--{flag}", value] if (value := getattr(arguments, flag)) else []
    with ThreadPoolExecutor() as pool:
        baselines = pool.submit(fresh, build_baselines, name, folder, backend)
        result, seconds = tune("sweep", folder / f"{name}.onnx", *options)
        baselines.result()
    print(f"{name}: {len(result['trials'])} trials in {seconds:.0f} s", flush=True)
    return result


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
                f"{result['half_loss']:.4f}",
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
    parser.add_argument("--jobs", help="for each sweep; lower it when several run side by side")
    parser.add_argument("--budget", help="for each sweep")
    parser.add_argument("--backend", default="tensorrt-rtx")
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--save", help="write every sweep's JSON here")
    arguments = parser.parse_args()
    with ThreadPoolExecutor(arguments.at_once) as pool:
        swept = pool.map(lambda name: sweep(name, arguments), arguments.names)
        results = dict(zip(arguments.names, swept, strict=True))
    save(arguments.save, results)
    with Manager() as manager, ThreadPoolExecutor(len(results)) as pool:
        barrier = manager.Barrier(len(results))
        timed = pool.map(
            lambda n: fresh(time_together, n, arguments.folder, results[n], barrier), results
        )
        for result, figures in zip(results.values(), timed, strict=True):
            result |= figures
    save(arguments.save, results)
    report(results)


if __name__ == "__main__":
    main()
