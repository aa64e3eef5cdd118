"""Peak memory of each stage of a scored sweep, as the number of samples grows.

python benchmarks/score_memory.py [--counts 100 1000 10000] [--score accuracy]
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from common import fresh, print_table

from routetune.configs.settings import make_settings
from routetune.evaluators import tasks
from routetune.evaluators.data.samples.workload import Workload
from routetune.evaluators.gate import verdict
from routetune.evaluators.gate.criteria import Criteria
from routetune.evaluators.gate.preparation import prepare
from routetune.evaluators.model.reference import Reference
from routetune.evaluators.passes.recipe import Recipe
from routetune.evaluators.passes.transform import transform
from routetune.evaluators.tasks.inspection import inspect

WIDTH, CLASSES = 12_288, 100  # A sample is as large as a 3x64x64 image.


def write(folder, count):
    """A linear classifier, and samples of one row that it labels about 90% right."""
    random = np.random.default_rng(0)
    weights = random.standard_normal((WIDTH, CLASSES), np.float32)
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 17]> '
        f"g (float[1,{WIDTH}] x) => (float[1,{CLASSES}] y) {{ y = MatMul(x, w) }}"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, folder / "model.onnx")
    (folder / "samples").mkdir()
    labels = []
    for number in range(count):
        x = random.standard_normal((1, WIDTH), np.float32)
        np.save(folder / "samples" / f"{number}.npy", x)
        labels.append((x @ weights).argmax() if random.random() < 0.9 else 0)
    np.savetxt(folder / "labels.txt", labels, "%d")


def score(settings, workload, sign=1):
    """Gate the model itself or, with its outputs negated, a clear loser."""
    model = Reference(settings.model)
    criteria = Criteria.of(settings, workload.info)
    task = tasks.over_function(lambda inputs, _: {"y": sign * model.run(inputs)["y"]}, workload)
    accuracy = verdict.check(task, workload, criteria, calibrated=False)
    assert criteria.passes(accuracy) == (sign == 1)
    return accuracy.score.rows


def calibrate(settings, workload):
    transform(settings.model, Recipe((), "int8", cpu=True), workload)


def measured(stage, *arguments):
    start = time.perf_counter()
    result = stage(*arguments)
    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return result, f"{peak_mib:.0f} MiB, {time.perf_counter() - start:.1f} s"


def row(count, name):
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        fresh(write, folder, count)
        samples = folder / "samples"
        options = {"model": folder / "model.onnx", "inputs": samples, "calibration": samples}
        if name == "accuracy":
            options["labels"] = folder / "labels.txt"
        settings = make_settings(None, options | {"score": name})
        info, reading = fresh(measured, inspect, settings)
        workload = Workload(folder / "workload", info)
        _, storing = fresh(measured, prepare, settings, workload)
        _, calibrating = fresh(measured, calibrate, settings, workload)
        rows, scoring = fresh(measured, score, settings, workload)
        assert rows == count
        loser_rows = fresh(score, settings, workload, -1) if name == "accuracy" else "-"
    data = f"{count * WIDTH * 4 / 2**20:.0f} MiB"
    return f"{count:,}", data, reading, storing, calibrating, scoring, loser_rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--counts", type=int, nargs="+", default=[100, 1000, 10_000])
    parser.add_argument("--score", default="accuracy")
    asked = parser.parse_args()
    headings = ("Samples", "On disk", "Reading", "Storing", "Calibrating", "Scoring")
    print_table((*headings, "Samples to drop a loser"), (row(n, asked.score) for n in asked.counts))
