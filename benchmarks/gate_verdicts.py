"""How often the default gate and `rel` are right about the pairs that gate_pairs.py wrote.

    python benchmarks/gate_verdicts.py FOLDER [NAME ...] [--pairs]

Each model goes through the sweep's own preparation, and each candidate through its check.
A ranked detector ends with the usual post-processing, which keeps the 100 best detections.
"""

import argparse
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnx
from common import print_table

from routetune.configs.settings import make_settings
from routetune.evaluators import tasks
from routetune.evaluators.data.samples.workload import Workload
from routetune.evaluators.gate import verdict
from routetune.evaluators.gate.criteria import Criteria
from routetune.evaluators.gate.preparation import prepare
from routetune.evaluators.model.reference import Reference
from routetune.evaluators.tasks.inspection import inspect

# The metric's design and constants were chosen with every other model in view.
HELD_OUT = ("resnet50_v15", "reranker", "detr_other", "detr_other_ranked")
METRICS = ("auto", "rel")
KINDS = {"damaged": "passed", "harmless": "refused", "eight_bit": "refused"}
POSTPROCESSING = """<ir_version: 8, opset_import: ["": 17]>
best (float[2,100,95] rows) => (float[2,100] scores, int64[2,100] labels, float[2,100,4] boxes)
<int64[2] widths = {4, 91}, int64[2] flat = {2, -1}, int64[1] k = {100}, int64 classes = {91},
 int64[1] last = {2}> {
    corners, chances = Split<axis=2>(rows, widths)
    all = Reshape(chances, flat)
    scores, picks = TopK(all, k)
    labels = Mod(picks, classes)
    queries = Div(picks, classes)
    listed = Unsqueeze(queries, last)
    boxes = GatherND<batch_dims=1>(corners, listed)
}"""


def judge_pairs(folder):
    """Yield each candidate's name, and for each metric its accuracy and why it was refused."""
    with tempfile.TemporaryDirectory() as scratch:
        path, last_step = folder / "model.onnx", None
        if folder.name.endswith("_ranked"):
            best = onnx.parser.parse_model(POSTPROCESSING)
            whole = onnx.compose.merge_models(onnx.load(path), best, [("y", "rows")])
            path, last_step = Path(scratch) / "model.onnx", Reference(best.SerializeToString())
            onnx.save(whole, path)
        settings = make_settings(None, {"model": path, "inputs": str(folder / "inputs.npz")})
        workload = Workload(Path(scratch) / "workload", inspect(settings))
        prepare(settings, workload)
        for file in sorted(folder.glob("*.*.npy")):
            values = np.load(file)
            outputs = last_step.run({"rows": values}) if last_step else {"y": values}
            yield file.stem, {metric: judge(outputs, workload, metric) for metric in METRICS}


def judge(outputs, workload, metric):
    criteria = Criteria.of(make_settings(None, {"metric": metric}), workload.info)
    task = tasks.over_function(lambda *_: outputs, workload)
    accuracy = verdict.check(task, workload, criteria, calibrated=False)
    return accuracy, criteria.reason(accuracy)


def main(arguments):
    mistakes = defaultdict(lambda: defaultdict(list))
    for folder in sorted(path.parent for path in arguments.folder.glob("*/inputs.npz")):
        part = "held out" if folder.name in HELD_OUT else "design"
        if arguments.names and folder.name not in arguments.names:
            continue
        for name, verdicts in judge_pairs(folder):
            kind = name.partition(".")[0]
            for metric, (_, reason) in verdicts.items():
                mistakes[kind, part][metric].append((reason is None) == (kind == "damaged"))
            if arguments.pairs:
                losses = (f"{m} {a.loss or 0:.4f}" for m, (a, _) in verdicts.items())
                auto, _ = verdicts["auto"]
                print(folder.name, name, *losses, auto.fault or [*auto.places.values()], flush=True)
    rows = [
        [f"{kind}, {KINDS[kind]}", part, len(found["auto"]), *(sum(found[m]) for m in METRICS)]
        for (kind, part), found in sorted(mistakes.items())
    ]
    print_table(["Pairs", "Models", "Count", *(f"`{metric}`" for metric in METRICS)], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--pairs", action="store_true", help="Also print every pair's losses.")
    main(parser.parse_args())
