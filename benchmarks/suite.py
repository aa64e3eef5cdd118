"""`tune sweep MODEL`, with no routes given, against the default route, fp16 and `torch.compile`.

Sweeps may run side by side, taking turns on the GPU to time. After each, one process holds all of
its model's contenders, pauses the suite's other processes, and times them in shuffled rounds. It
also holds each to PyTorch's fp32 output, on inputs that the sweep never saw.
"""

import argparse
import json
import os
import shlex
import statistics
import traceback
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import contenders
import models
from common import print_table, route_text, save, tune, winner_of

from routetune.evaluators import passes

NO_WINNER = 3
ROUNDS = 10
SCORED = ["--inputs", Path(__file__).with_name("real_tokens.py")]
SCORED += ["--score", "cosine", "--min-score", "0.99"]
# Each model's process starts with these imported, which takes longer than some sweeps.
IMPORTED = ["contenders", "networks", "torch_baseline", "torch._inductor.compile_fx"]
BASELINES = ("default", "fp16", "torch.compile")


def sweep(name, process, arguments):
    """Return the sweep's JSON. The peer compiles meanwhile. A second run only measures again."""
    folder, kept = arguments.folder, arguments.folder / f"{name}.sweep.json"
    process.submit(contenders.export, name, folder).result()
    process.submit(contenders.compile_with_torch)
    if kept.exists():
        return json.loads(kept.read_text())
    options = ["--workdir", folder / f"suite-{name}", *shlex.split(arguments.flags)]
    options += SCORED if name in models.PRETRAINED else []
    for flag in ("backend", "device", "jobs", "budget"):
        if value := getattr(arguments, flag):
            options += [f"--{flag}", value]
    result, seconds = tune("sweep", folder / f"{name}.onnx", *options, codes=(0, NO_WINNER))
    print(f"{name}: {len(result['trials'])} trials in {seconds:.0f} s", flush=True)
    result["seconds"] = seconds
    save(kept, result)
    return result


def run(name, context, arguments):
    """Return the sweep's JSON with its contenders' times. A failure costs only its own row."""
    try:
        with ProcessPoolExecutor(1, context) as process:
            result = sweep(name, process, arguments)
            process.submit(contenders.open_engines, name, arguments.folder, result).result()
            result |= process.submit(contenders.measure, ROUNDS, os.getpid()).result()
            result |= process.submit(contenders.describe).result()  # Its profiler stays attached.
    except Exception:
        print(f"{name} failed: {traceback.format_exc()}", flush=True)
        return {}
    print(*row(name, result), sep=" | ", flush=True)
    if arguments.save:
        with Path(arguments.save).open("a") as saved:
            saved.write(json.dumps({name: result}) + "\n")
    return result


def saved_results(path):
    lines = Path(path).read_text().splitlines() if path and Path(path).exists() else []
    return {name: result for line in lines for name, result in json.loads(line).items()}


def speedups(result):
    """The winner's over each baseline: the median of the rounds' ratios."""
    rounds = result.get("medians", {})
    return {
        kind: statistics.median(b / w for b, w in zip(rounds[kind], rounds["winner"], strict=True))
        for kind in BASELINES
        if kind in rounds and "winner" in rounds
    }


def gain_by_kernels(result):
    """The winner over the best plain plan, in the sweep's own finals. Empty if it is one."""
    finalists = [each for each in result["trials"] if each["finals"] and each["finals"]["speedup"]]
    gains = {each["id"]: each["finals"]["speedup"]["estimate"] for each in finalists}
    passed = (each for each in finalists if each["status"] == "eligible")
    plain = [each["id"] for each in passed if each["route"].keys().isdisjoint(passes.kernels())]
    if not plain or result["winner"] in plain:
        return ""
    return f"{gains[result['winner']] / max(map(gains.get, plain)):.2f}×"


def row(name, result):
    times = {kind: statistics.median(each) for kind, each in result.get("medians", {}).items()}
    gains = speedups(result)
    cells = [models.SUITE.get(name, name)]
    cells += [f"{times[kind]:.3f}" if kind in times else "" for kind in (*BASELINES, "winner")]
    cells += [f"{gains[kind]:.2f}×" if kind in gains else "" for kind in BASELINES]
    if "winner" not in times:
        return [*cells, "", "", "", "", "None"]
    loss, route = result["losses"]["winner"], winner_of(result)["route"]
    own, plain = (result.get("memory", {}).get(kind, {}) for kind in ("winner", "fp16"))
    memory = ", ".join(f"{own[part] / plain[part]:.2f}×" for part in own if plain.get(part))
    cells += [gain_by_kernels(result), f"{loss:.4f}", memory]
    return [*cells, f"{result['seconds']:.0f}", route_text(route)]


def report(results):
    rows = [row(name, result) for name, result in results.items()]
    gains = [speedups(result) for result in results.values()]
    columns = ([each[kind] for each in gains if kind in each] for kind in BASELINES)
    means = [f"{statistics.geometric_mean(c):.2f}× on {len(c)}" if c else "" for c in columns]
    rows.append(["Geometric mean", "", "", "", "", *means, "", "", "", "", ""])
    times = ["Default ms", "Plain fp16 ms", "`torch.compile` ms", "Winner ms"]
    ratios = ["Over default", "Over plain fp16", "Over `torch.compile`", "Over plain plan"]
    memory = "Memory over fp16's: all, and the engine's"
    print_table(["Model", *times, *ratios, "`rel`", memory, "Sweep s", "Winner"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for models and work folders")
    parser.add_argument(
        "names", nargs="*", default=list(models.SUITE), help="also timm.NAME or hf.TYPE"
    )
    parser.add_argument("--at-once", type=int, default=1, help="sweeps side by side")
    parser.add_argument("--jobs", help="for each sweep; lower it when several run side by side")
    parser.add_argument("--budget", help="for each sweep")
    parser.add_argument("--flags", default="", help="more for each, as in '--fixed kernels=off'")
    parser.add_argument("--backend", default="tensorrt-rtx")
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--save", help="add each result to this file, and skip the models in it")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    results = saved_results(arguments.save)
    names = [name for name in arguments.names if name not in results]
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # So that no import starts CUDA.
    context = get_context("forkserver")
    context.set_forkserver_preload(IMPORTED)
    with ThreadPoolExecutor(arguments.at_once) as models_at_once:
        found = models_at_once.map(partial(run, context=context, arguments=arguments), names)
        report(results | dict(zip(names, found, strict=True)))


if __name__ == "__main__":
    main()
