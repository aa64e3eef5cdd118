"""On a GPU: what a call of `run` on ResNet-50 costs, beside the device time that is reported."""

import argparse
from pathlib import Path

import models
import torch
from common import print_table
from decoding import bundle_of, gpu_to_ourselves, seconds_of

import routetune

CALLS = 50


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the model and its work folder")
    folder = parser.parse_args().folder
    models.export_all(["resnet50"], folder)
    bundle, winner = bundle_of(folder / "resnet50.onnx", "resnet50", "--routes", "precision=fp16")
    with routetune.load(bundle) as engine, gpu_to_ourselves():
        ((name, shape),) = engine.manifest["info"]["profiles"][0]["opt"].items()
        images = torch.randn(shape)
        on_host, on_device = {name: images.numpy()}, {name: images.cuda()}

        def calls(inputs, *, waits=False):
            for _ in range(CALLS):
                torch.from_dlpack(engine.run(inputs)["output"])
                if waits:
                    torch.cuda.synchronize()
            torch.cuda.synchronize()

        seconds = seconds_of(
            {
                "device arrays": lambda: calls(on_device),
                "device arrays, waiting for each call": lambda: calls(on_device, waits=True),
                "host arrays": lambda: calls(on_host),
            },
        )
    rows = [[key, f"{1000 * each / CALLS:.3f}"] for key, each in seconds.items()]
    print_table(["ResNet-50", "ms"], [["reported", f"{winner['latency_ms']['median']:.3f}"], *rows])


if __name__ == "__main__":
    main()
