"""A CPU sweep's winner beside ONNX Runtime's own tools and OpenVINO, on the sweep's own batches.

python cpu_targets.py prepare WORKDIR FOLDER [OTHER_EXPORT.onnx]
python cpu_targets.py time WORKDIR FOLDER

WORKDIR holds a finished sweep of raw text or images, with `--score cosine` or `--score accuracy`
and no labels. `prepare` builds and scores the contenders, and needs openvino and nncf. The rivals
also get OTHER_EXPORT, an export of the same model in a form that the optimizer knows.
"""

import json
import random
import statistics
import sys
import time
from functools import partial
from pathlib import Path

import cpu_rivals
import numpy as np
from common import print_table, tune

import routetune
from routetune.evaluators.backends.interleaving import one_round

OURS, FP32 = "routetune", "ONNX Runtime fp32"
ROUNDS, ROUND_S = 8, 0.8
CALIBRATION_BATCHES = 8


def batches_of(workdir):
    paths = Path(workdir).glob("prepared/*/batch-*.npz")
    return [dict(np.load(path)) for path in sorted(paths, key=lambda p: int(p.stem[6:]))]


def opened(path):
    if path.suffix != ".bundle":
        return cpu_rivals.opened(path)
    engine = routetune.load(path)
    return lambda inputs: next(iter(engine.run(inputs).values()))


def answers(path, batches):
    """A row for each text or image. An export that stops at the tokens is pooled here, untimed."""
    run, rows = opened(path), []
    for inputs in batches:
        output = run(inputs)
        if output.ndim == 3:
            output = (output * inputs["attention_mask"][..., None]).sum(1)
        rows.append(np.array(output))
    return np.concatenate(rows)


def score(name, found, expected):
    if name == "accuracy":
        return float((found.argmax(1) == expected.argmax(1)).mean())
    lengths = np.linalg.norm(found, axis=1) * np.linalg.norm(expected, axis=1)
    return float(((found * expected).sum(1) / lengths).mean())


def rivals(source, batches, folder, other_export):
    is_text = "input_ids" in batches[0]
    calibration = batches[::2][:CALIBRATION_BATCHES]
    if is_text:
        families = cpu_rivals.for_text(source, "same export", folder)
        if other_export:
            families |= cpu_rivals.for_text(Path(other_export), "older export", folder)
    else:
        families = cpu_rivals.for_images(source, calibration, folder)
    return families | cpu_rivals.for_openvino(source, calibration, folder, is_transformer=is_text)


def near_misses(workdir):
    """The engines that were faster than a winner and failed the gate. They are plain ONNX."""
    families = {}
    for listed in tune("list", "--workdir", workdir)[0]["sweeps"]:
        sweep, _ = tune("show", listed["sweep"], "--workdir", workdir)
        for trial in sweep["trials"]:
            if trial["id"] in sweep["frontier"] and trial["status"] == "inaccurate":
                left = trial.get("repair", {}).get("work_share", 0)
                name = f"Refused: `{trial['route']['precision']}`, {left:.0%} in fp32"
                families[name] = [Path(workdir, "engines", trial["engine_sha256"]).absolute()]
    return families


def prepare(workdir, folder, other_export=None):
    """Of each family, keep the file that scores best."""
    folder.mkdir(exist_ok=True)
    sweep, _ = tune("show", "--workdir", workdir)
    bundle = folder / f"{sweep['sweep']}-{sweep['winner']}.bundle"
    if not bundle.exists():
        tune("export", "--format", "bundle", "-o", bundle, "--workdir", workdir)
    source, batches = Path(sweep["model"]), batches_of(workdir)

    def kept_answers(path):
        stored = folder / f"{path.name}.npy"
        if not stored.exists():
            np.save(stored, answers(path, batches))
        return np.load(stored)

    families = {FP32: [source], OURS: [bundle], **near_misses(workdir)}
    families |= rivals(source, batches, folder, other_export)
    expected, chosen = kept_answers(source), {}
    for name, paths in families.items():
        scores = {str(p): score(sweep["gate"]["score"], kept_answers(p), expected) for p in paths}
        chosen[name] = max(scores.items(), key=lambda pair: pair[1])
        print(name, list(scores.values()), flush=True)
    (folder / "contenders.json").write_text(json.dumps(chosen))


def mean_ms(run, batches):
    time.sleep(0.1)  # The last contender's threads stop spinning.
    started = time.perf_counter()
    for inputs in batches:
        run(inputs)
    return 1000 * (time.perf_counter() - started) / len(batches)


def timed(workdir, folder):
    """In each round, all the contenders run the same batches, in shuffled order."""
    chosen = json.loads((folder / "contenders.json").read_text())
    runs = {name: opened(Path(path)) for name, (path, _) in chosen.items()}
    batches, shuffler = batches_of(workdir), random.Random(0)
    warm_ms = {name: [mean_ms(run, batches[:1]) for _ in range(2)] for name, run in runs.items()}
    count = min(len(batches), max(1, round(1000 * ROUND_S / warm_ms[FP32][-1])))
    times = {name: [] for name in runs}
    for _ in range(ROUNDS):
        some = shuffler.sample(batches, count)
        calls = {name: partial(mean_ms, run, some) for name, run in runs.items()}
        for name, ms in one_round(calls, shuffler).items():
            times[name].append(ms)
    rows = []
    for name, found in times.items():
        ratios = sorted(np.divide(found, times[OURS]))
        lead = f"{statistics.median(ratios):.2f}× ({ratios[1]:.2f} to {ratios[-2]:.2f})"
        gain = f"{statistics.median(np.divide(times[FP32], found)):.2f}×"
        rows.append([name, f"{chosen[name][1]:.4f}", f"{statistics.median(found):.1f}", gain, lead])
    print_table(["Contender", "Score", "ms a batch", "Against fp32", "The winner's lead"], rows)


if __name__ == "__main__":
    step, workdir, folder, *rest = sys.argv[1:]
    {"prepare": prepare, "time": timed}[step](workdir, Path(folder).absolute(), *rest)
