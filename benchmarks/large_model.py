"""Sweep a model over 2 GB on the CPU, and watch the memory of all its processes together."""

import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import psutil
from common import TUNE, print_table, tune
from onnx import helper

LAYERS, WIDTH = 33, 4096


def write_model(folder):
    nodes, weights = [], []
    random, size = np.random.default_rng(0), 4 * WIDTH**2
    with (folder / "weights.bin").open("wb") as file:
        for index in range(LAYERS):
            file.write((random.standard_normal((WIDTH, WIDTH), np.float32) / WIDTH**0.5).tobytes())
            tensor = onnx.TensorProto(
                name=f"w{index}", data_type=1, dims=[WIDTH] * 2, data_location=1
            )
            for key, value in {
                "location": "weights.bin",
                "offset": index * size,
                "length": size,
            }.items():
                tensor.external_data.add(key=key, value=str(value))
            weights.append(tensor)
            nodes.append(helper.make_node("MatMul", [f"x{index}", tensor.name], [f"x{index + 1}"]))
    first, last = (helper.make_tensor_value_info(f"x{i}", 1, [1, WIDTH]) for i in (0, LAYERS))
    graph = helper.make_graph(nodes, "large", [first], [last], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, folder / "model.onnx")
    return LAYERS * size


def peak_bytes(command):
    """The sum of resident sizes, mapped files included, every 20 ms."""
    process, peak = psutil.Popen(command), 0
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(p.memory_info().rss for p in (process, *process.children(True))))
        time.sleep(0.02)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return peak


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        size, where = write_model(folder), ["--workdir", folder / "work"]
        options = ["--routes", "precision", "--device", "cpu", *where]
        peak = peak_bytes([*TUNE, "sweep", folder / "model.onnx", *options])
        tune("export", "-o", folder / "out/best.bundle", "--format", "bundle", *where)
        assert tune("verify", folder / "out/best.bundle")[0]["verified"]
    row = [f"{size / 1e9:.2f}", f"{peak / 1e9:.2f}", f"{peak / size:.2f}×"]
    print_table(["Weights GB", "Peak GB", "Ratio"], [row])


if __name__ == "__main__":
    main()
