"""`tune sweep MODEL`, with no routes given, against the default route, fp16 and `torch.compile`.

Sweeps may run side by side, taking turns on the GPU to time. The figures come from afterwards, on
an idle GPU: one process holds all of a model's contenders, and times them in shuffled rounds. It
also holds each to PyTorch's fp32 output, on inputs that the sweep never saw. A run that was cut
short carries on where it stopped.
"""

import argparse
import json
import statistics
import traceback
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import contenders
import models
from common import print_table, route_text, save, tune, winner_of

NO_WINNER = 3
BASELINES = ("default", "fp16", "torch.compile")


def sweep(name, process, arguments):
    """Return the sweep's JSON. Meanwhile the model's own process compiles it with PyTorch."""
    folder = arguments.folder
    process.submit(contenders.export, name, folder).result()
    process.submit(contenders.compile_with_torch)
    options = ["--workdir", folder / f"suite-{name}"]
    for flag in ("backend", "device", "jobs", "budget"):
        if value := getattr(arguments, flag):
            options += [f"--{flag}", value]
    result, seconds = tune("sweep", folder / f"{name}.onnx", *options, codes=(0, NO_WINNER))
    result["seconds"] = seconds
    print(f"{name}: {len(result['trials'])} trials in {seconds:.0f} s", flush=True)
    if arguments.save:
        with Path(arguments.save).with_suffix(".jsonl").open("a") as so_far:
            so_far.write(json.dumps(result) + "\n")
    process.submit(contenders.open_engines, name, folder, result).result()
    return result


def attempt(name, step):
    """One model's failure costs only its own row."""
    try:
        return step()
    except Exception:
        print(f"{name} failed: {traceback.format_exc()}", flush=True)
        return {}


def speedups(result):
    """The winner's over each baseline: the median of the rounds' ratios."""
    rounds = result.get("medians", {})
    return {
        kind: statistics.median(b / w for b, w in zip(rounds[kind], rounds["winner"], strict=True))
        for kind in BASELINES
        if kind in rounds and "winner" in rounds
    }


def row(name, result):
    times = {kind: statistics.median(each) for kind, each in result.get("medians", {}).items()}
    gains = speedups(result)
    cells = [models.SUITE.get(name, name)]
    cells += [f"{times[kind]:.3f}" if kind in times else "" for kind in (*BASELINES, "winner")]
    cells += [f"{gains[kind]:.2f}×" if kind in gains else "" for kind in BASELINES]
    if "winner" not in times:
        return [*cells, "", "", "None"]
    loss, route = result["losses"]["winner"], winner_of(result)["route"]
    return [*cells, f"{loss:.4f}", f"{result['seconds']:.0f}", route_text(route)]


def report(results):
    rows = [row(name, result) for name, result in results.items()]
    gains = [speedups(result) for result in results.values()]
    columns = ([each[kind] for each in gains if kind in each] for kind in BASELINES)
    means = [f"{statistics.geometric_mean(c):.2f}× on {len(c)}" if c else "" for c in columns]
    rows.append(["Geometric mean", "", "", "", "", *means, "", "", ""])
    times = ["Default ms", "Plain fp16 ms", "`torch.compile` ms", "Winner ms"]
    ratios = ["Over default", "Over plain fp16", "Over `torch.compile`"]
    print_table(["Model", *times, *ratios, "`rel`", "Sweep s", "Winner"], rows)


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
    arguments.folder.mkdir(parents=True, exist_ok=True)
    names = arguments.names
    processes = {name: ProcessPoolExecutor(1, get_context("spawn")) for name in names}

    def swept(name):
        return attempt(name, lambda: sweep(name, processes[name], arguments))

    with ThreadPoolExecutor(arguments.at_once) as pool:
        results = dict(zip(names, pool.map(swept, names), strict=True))
    for name, result in results.items():
        if result:
            result |= attempt(name, processes[name].submit(contenders.measure).result)
    save(arguments.save, results)
    report(results)
    for process in processes.values():  # Only now: a process that ends disturbs others' times.
        process.shutdown()


if __name__ == "__main__":
    main()
