"""`tune sweep MODEL --routes "fusion×precision"` on three models, on a GPU with TensorRT-RTX."""

import argparse
import subprocess
import sys
from pathlib import Path

import models
from common import print_table, route_text, save, tune, winner_of


def run(name, folder):
    workdir, plan = folder / f"main-{name}", folder / f"{name}.plan"
    where = ("--workdir", workdir)
    result, seconds = tune(
        "sweep",
        folder / f"{name}.onnx",
        "--routes",
        "fusion×precision",
        "--backend",
        "tensorrt-rtx",
        *where,
    )
    tune("export", "-o", plan, *where)
    script = Path(__file__).with_name("plain_tensorrt.py")
    plain = subprocess.run([sys.executable, script, plan], stdout=subprocess.PIPE, check=True)
    return result | {"seconds": seconds, "plain_ms": list(map(float, plain.stdout.split()))}


def row(name, result):
    winner, speedup = winner_of(result), result["speedup"]
    reported = winner["latency_ms"]["median"]
    return [
        models.SUITE[name],
        route_text(winner["route"]),
        f"{result['trials'][0]['latency_ms']['median']:.3f}",
        f"{reported:.3f}",
        f"{speedup['estimate']:.2f}× ({speedup['low']:.2f} to {speedup['high']:.2f})",
        f"{winner['loss']:.4f}",
        f"{len(result['trials'])} in {result['seconds']:.0f} s",
        *(f"{plain / reported - 1:+.1%}" for plain in result["plain_ms"]),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for models and work folders")
    parser.add_argument("names", nargs="*", default=["resnet50", "vit", "bert"])
    parser.add_argument("--save", help="write every sweep's JSON here")
    arguments = parser.parse_args()
    models.export_all(arguments.names, arguments.folder)
    results = {}
    for name in arguments.names:
        results[name] = run(name, arguments.folder)
        save(arguments.save, results)
    headings = [
        "Model",
        "Winner",
        "Default ms",
        "Winner ms",
        "Speed-up",
        "`rel`",
        "Routes",
        "Plain, first 0.5 s",
        "Plain, next 2.5 s",
    ]
    print_table(headings, [row(*pair) for pair in results.items()])


if __name__ == "__main__":
    main()
