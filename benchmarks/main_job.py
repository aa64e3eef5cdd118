"""`tune sweep MODEL --routes "fusion×precision"` on three models, on a GPU with TensorRT-RTX.

The sweeps run side by side, taking turns on the GPU to time. Then, on the idle GPU, each exported
plan is timed by plain TensorRT, and each bundle is verified from another folder.
"""

import argparse
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from pathlib import Path

import models
from common import print_table, route_text, save, tune, winner_of


def sweep(name, folder):
    where = ("--workdir", folder / f"main-{name}")
    request = ("--routes", "fusion×precision", "--backend", "tensorrt-rtx")
    result, seconds = tune("sweep", folder / f"{name}.onnx", *request, *where)
    tune("export", "-o", folder / f"{name}.plan", *where)
    tune("export", "-o", folder / f"{name}.bundle", "--format", "bundle", *where)
    return result | {"seconds": seconds}


def elsewhere(name, folder):
    script = Path(__file__).with_name("plain_tensorrt.py")
    plain = subprocess.check_output([sys.executable, script, folder / f"{name}.plan"])
    with tempfile.TemporaryDirectory() as other, chdir(other):
        verified, _ = tune("verify", folder / f"{name}.bundle")
    return [*map(float, plain.split()), verified["latency_ms"]]


def row(name, result):
    winner = winner_of(result)
    reported = winner["latency_ms"]["median"]
    return [
        models.SUITE[name],
        route_text(winner["route"]),
        f"{result['trials'][0]['latency_ms']['median']:.3f}",
        f"{reported:.3f}",
        "{estimate:.2f}× ({low:.2f} to {high:.2f})".format(**result["speedup"]),
        f"{winner['loss']:.4f}",
        f"{len(result['trials'])} in {result['seconds']:.0f} s",
        *(f"{each / reported - 1:+.1%}" for each in result["elsewhere_ms"]),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for models and work folders")
    parser.add_argument("names", nargs="*", default=["resnet50", "vit", "bert"])
    parser.add_argument("--save", help="write every sweep's JSON here")
    arguments = parser.parse_args()
    names, folder = arguments.names, arguments.folder.absolute()
    models.export_all(names, folder)
    with ThreadPoolExecutor() as pool:
        results = dict(zip(names, pool.map(lambda name: sweep(name, folder), names), strict=True))
    save(arguments.save, results)
    for name, result in results.items():
        result["elsewhere_ms"] = elsewhere(name, folder)
    save(arguments.save, results)
    headings = ["Model", "Winner", "Default ms", "Winner ms", "Speed-up", "`rel`", "Routes"]
    headings += ["Plain TensorRT", "Bundle"]
    print_table(headings, [row(*pair) for pair in results.items()])


if __name__ == "__main__":
    main()
