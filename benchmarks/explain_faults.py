"""`tune explain`, `tune profile` and `tune refine` on benchmark models, with what each one costs.

python benchmarks/explain_faults.py FOLDER [--explain NAME ...] [--refine NAME ...] [--limit S]

The models to explain are those whose default route TensorRT compiles wrongly. All run side by
side. A command that fails or runs out of time is followed by the end of its sweep's logs.
"""

import argparse
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import models
from common import TUNE, fresh

NO_WINNER = 3
WIDEST_LINE = 220
LINES_SHOWN = 45


def shortened(text, lines):
    return [line[:WIDEST_LINE] for line in text.splitlines() if line.strip()][lines]


def export(name, path, batch):
    import networks

    network = networks.make(name)
    network.inputs = {key: value[:batch] for key, value in network.inputs.items()}
    models.write(network, path, dynamo=name in models.THROUGH_DYNAMO)


def run(name, commands, folder, batch, deadline):
    """Export a model, run the commands on it in turn, and return what they printed."""
    started = time.monotonic()
    model, workdir = folder / f"{name}.onnx", folder / f"explain-{name}"
    if not model.exists():
        fresh(export, name, model, batch)
    report = [f"== {name}: exported in {time.monotonic() - started:.0f} s"]
    for verb, *options in commands:
        started = time.monotonic()
        arguments = [verb, model, *options] if verb == "sweep" else [verb, *options]
        command = [*TUNE, *arguments, "--workdir", workdir]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(command, text=True, **pipes) as process:
            try:
                printed, progress = process.communicate(timeout=max(1, deadline - started))
            except subprocess.TimeoutExpired:
                process.terminate()
                printed, progress = process.communicate()
        seconds = time.monotonic() - started
        report.append(f"== {name}: tune {verb} exited {process.returncode} in {seconds:.0f} s")
        report += shortened(printed, slice(1, 4) if verb == "sweep" else slice(LINES_SHOWN))
        if process.returncode not in (0, NO_WINNER):
            report += shortened(progress, slice(-12, None))
            for log in workdir.glob("logs/*/*.log"):
                report += shortened(log.read_text(), slice(-12, None))
            break
    for log in workdir.glob("logs/*/*.log"):
        report += [line for line in shortened(log.read_text(), slice(None)) if "A part of" in line]
    return "\n".join(report)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--explain", nargs="*", default=["segformer", "unet"])
    parser.add_argument("--refine", nargs="*", default=["resnet18"])
    parser.add_argument("--batch", type=int, help="at most; by default, the suite's own")
    parser.add_argument("--limit", type=float, default=900, help="seconds for all of it")
    arguments = parser.parse_args()
    folder, deadline = arguments.folder, time.monotonic() + arguments.limit
    folder.mkdir(parents=True, exist_ok=True)
    default = ["sweep", "--search", "full", "--routes", "precision=fp32"]
    half = ["sweep", "--search", "full", "--routes", "precision=fp16", "--threshold", "0.05"]
    plans = {name: [default, ["explain"]] for name in arguments.explain}
    plans |= {name: [half, ["profile"], ["refine"]] for name in arguments.refine}
    with ThreadPoolExecutor(len(plans)) as pool:
        runs = [
            pool.submit(run, *plan, folder, arguments.batch, deadline) for plan in plans.items()
        ]
        for each in as_completed(runs):
            print(each.result(), flush=True)


if __name__ == "__main__":
    main()
