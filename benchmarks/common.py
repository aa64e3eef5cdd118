"""What the benchmarks share."""

import json
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

TUNE = [sys.executable, "-m", "routetune"]


def tune(*arguments, codes=(0,)):
    """Run a command as a user would. Return its JSON and its wall time in seconds."""
    start = time.perf_counter()
    done = subprocess.run([*TUNE, *map(str, arguments), "--json"], capture_output=True, text=True)
    seconds = time.perf_counter() - start
    if done.returncode not in codes:
        raise RuntimeError(
            f"tune {arguments} exited with {done.returncode}:\n{done.stderr[-3000:]}"
        )
    return json.loads(done.stdout), seconds


def fresh(function, *arguments):
    """Call the function in a new process."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def winner_of(document):
    return next(trial for trial in document["trials"] if trial["id"] == document["winner"])


def route_text(route):
    return " ".join(k if v == "on" else f"{k}={v}" for k, v in route.items()) or "default"


def print_table(headings, rows):
    for cells in (headings, ["---"] * len(headings), *rows):
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def save(path, document):
    if path:
        Path(path).write_text(json.dumps(document))
