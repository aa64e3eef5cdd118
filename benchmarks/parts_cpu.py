"""A tuned bundle of whisper-tiny or t5-small against Optimum's fp32 ONNX pipeline, end to end.

    python benchmarks/parts_cpu.py whisper-tiny --optimum OTHER_VENV/bin/python --folder DIR

Both get the same samples, one at a time and in turn, decode greedily, and are scored on the same
labels. translations.tsv has the sentences, with model-labelled German. espeak-ng speaks the clips.
What is already in the folder, such as the bundle, is used again. Other flags go to `tune sweep`.
"""

import argparse
import csv
import json
import shlex
import subprocess
import time
from functools import partial
from pathlib import Path

import numpy as np
from common import print_table, route_text, tune

import routetune
from routetune.evaluators.backends.interleaving import interleaved
from routetune.evaluators.data.raw import waveforms
from routetune.evaluators.gate.scores.speech import error_rate
from routetune.search.interval import speedup

MODELS = {"whisper-tiny": "openai/whisper-tiny", "t5-small": "google-t5/t5-small"}
HERE = Path(__file__).parent
# The other process's threads spin for a moment after its call.
SETTLE_S = 0.05


def sentences():
    with (HERE / "translations.tsv").open(encoding="utf-8") as file:
        return list(csv.reader(file, delimiter="\t"))[1:]


def clips(folder):
    """Return the sweep's inputs, each clip's samples as a file, and the transcripts."""
    (folder / "clips").mkdir(exist_ok=True)
    labels = [english for english, _ in sentences()]
    arrays = []
    for number, english in enumerate(labels):
        clip = folder / "clips" / f"{number}.wav"
        subprocess.run(["espeak-ng", "-v", "en-us", "-s", "150", "-w", clip, english], check=True)
        clip.with_suffix(".txt").write_text(english)
        arrays.append(str(folder / f"{number}.npy"))
        np.save(arrays[-1], waveforms.read(clip, 16_000))
    return folder / "clips", arrays, labels


def texts(folder):
    """Return the sweep's inputs, the prompts and their translations."""
    rows = [(f"translate English to German: {english}", german) for english, german in sentences()]
    lines = (json.dumps({"text": text, "label": label}) for text, label in rows)
    (folder / "texts.jsonl").write_text("\n".join(lines))
    return folder / "texts.jsonl", *zip(*rows, strict=True)


def ask_bundle(engine, sample):
    samples = np.load(sample) if sample.endswith(".npy") else None
    started = time.perf_counter()
    said = engine.generate(sample) if samples is None else engine.transcribe(samples, language="en")
    return said, time.perf_counter() - started


def ask_optimum(process, sample):
    print(sample, file=process.stdin, flush=True)
    line = next(line for line in process.stdout if line.startswith("answer "))
    return json.loads(line.removeprefix("answer "))


def race(contenders, samples):
    """Each contender's answers and times. Each sample is a round."""
    for ask in contenders.values():
        ask(samples[0])

    def settled(ask, remaining):
        time.sleep(SETTLE_S)
        return ask(next(remaining))

    calls = {name: partial(settled, ask, iter(samples)) for name, ask in contenders.items()}
    results = interleaved(calls, len(samples))
    return {name: list(zip(*pairs, strict=True)) for name, pairs in results.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--optimum", required=True, help="A Python that has optimum-onnx.")
    parser.add_argument("--folder", type=Path, required=True)
    arguments, flags = parser.parse_known_args()
    name, folder = MODELS[arguments.model], arguments.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    inputs, samples, labels = clips(folder) if "whisper" in name else texts(folder)
    bundles = {"Winner": folder / "model.bundle", "Default route": folder / "default.bundle"}
    if not bundles["Default route"].exists():
        work = ("--workdir", folder / ".tune")
        _, seconds = tune(
            "sweep", f"hf:{name}", "--inputs", inputs, "--score", "wer", *work, *flags
        )
        print(f"The sweep took {seconds:.0f} s.")
        tune("export", "--format", "bundle", "-o", bundles["Winner"], *work)
        tune("export", "--format", "bundle", "-o", bundles["Default route"], "--trial", 0, *work)
    command = [
        *shlex.split(arguments.optimum),
        HERE / "optimum_pipeline.py",
        name,
        folder / "optimum",
    ]
    with (
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as other,
        routetune.load(bundles["Default route"]) as default,
        routetune.load(bundles["Winner"]) as winner,
    ):
        contenders = {
            "Optimum, fp32": lambda sample: ask_optimum(other, sample),
            "Default route": lambda sample: ask_bundle(default, sample),
            "Winner": lambda sample: ask_bundle(winner, sample),
        }
        results = race(contenders, samples)
        print(f"The winner is {route_text(winner.manifest['route'])}.")
    rows = []
    their_answers, their_times = results["Optimum, fp32"]
    for title, (answers, times) in results.items():
        gain = speedup(their_times, times)
        rows.append(
            [
                title,
                f"{1000 * np.mean(times):.0f}",
                f"{gain.estimate:.2f}× ({gain.low:.2f} to {gain.high:.2f})",
                f"{error_rate(answers, labels):.4f}",
                f"{error_rate(answers, their_answers):.4f}",
            ]
        )
    print_table(["", "Mean ms", "Speed (95% interval)", "WER", "WER against Optimum"], rows)


if __name__ == "__main__":
    main()
