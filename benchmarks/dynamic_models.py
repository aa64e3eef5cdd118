"""On a GPU: a Llama-style decoder with a cache, and ResNet-50 with a batch from 1 to 32."""

import argparse
import json
from pathlib import Path

import models
from common import print_table, route_text, save, tune, winner_of

FLAGS = {
    "llama": ["--prompt-tokens", 128, "--new-tokens", 128],
    "resnet50_dynamic": ["--routes", "precision=fp16", "--dim", "batch=1,8,32"],
}


def sweep(name, folder):
    workdir = folder / f"work-{name}"
    result, _ = tune("sweep", folder / f"{name}.onnx", *FLAGS[name], "--workdir", workdir)
    (samples,) = workdir.glob("workloads/*/samples.json")
    return result | {
        "gated": sum(bool(each["profiles"]) for each in json.loads(samples.read_text()))
    }


def row(name, result):
    default, winner = result["trials"][0], winner_of(result)
    figures = [
        f"{each['tokens_per_s']:.0f} tokens/s, first in {each['first_token_ms']:.3f} ms"
        if "tokens_per_s" in each
        else f"{each['latency_ms']['median']:.3f} ms"
        for each in (default, winner)
    ]
    speedup = "{estimate:.2f}× ({low:.2f} to {high:.2f})".format(**result["speedup"])
    return [
        name,
        route_text(winner["route"]),
        *figures,
        speedup,
        result["gated"],
        f"{winner['loss']:.2g}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for models and work folders")
    parser.add_argument("names", nargs="*", default=list(FLAGS))
    parser.add_argument("--save", help="write every sweep's JSON here")
    arguments = parser.parse_args()
    models.export_all(arguments.names, arguments.folder)
    results = {name: sweep(name, arguments.folder) for name in arguments.names}
    save(arguments.save, results)
    headings = ["Model", "Winner", "Default", "Winner", "Speed-up", "Samples gated", "Loss"]
    print_table(headings, [row(*pair) for pair in results.items()])


if __name__ == "__main__":
    main()
