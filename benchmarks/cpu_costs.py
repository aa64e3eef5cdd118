"""On a CPU: what a route costs, whether equal routes are told apart, and how a ledger scales."""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from common import print_table, tune

from routetune.evaluators.model.demo import write_demo_model
from routetune.routes.route import Route
from routetune.storage.folder import WorkFolder
from routetune.storage.states import TrialState


def route_cost(model, folder):
    routes = "fusion × precision × threads=[auto|1] × space_to_depth"
    result, seconds = tune(
        "sweep", model, "--routes", routes, "--device", "cpu", "--workdir", folder
    )
    count, distinct = (
        len(result["trials"]),
        sum(t["status"] != "duplicate" for t in result["trials"]),
    )
    row = [count, distinct, result["rounds"], f"{seconds:.1f}", f"{seconds / count:.2f}"]
    print_table(["Routes", "Distinct", "Final rounds", "Seconds", "Seconds a route"], [row])


def equal_routes(model, folder):
    """ONNX Runtime folds BatchNorm itself, so both routes run the same kernels under other names.

    `threads=N` would not do: `auto` also pins its threads to cores.
    """
    routes, verdicts = "fold_batchnorm", []
    for seed in range(20):
        options = ["--routes", routes, "--seed", seed, "--device", "cpu", "--workdir", folder]
        verdicts.append(tune("sweep", model, *options)[0]["verdict"])
    print_table(["Sweeps", "Said faster"], [[len(verdicts), verdicts.count("faster")]])


def cost_of(*arguments):
    """Seconds, and the coordinator's peak resident memory in MiB."""
    program = (
        "import sys; from routetune.cli import main\n"
        "try: main()\n"
        "finally: sys.stderr.write(open('/proc/self/status').read())"
    )
    start, command = time.perf_counter(), [sys.executable, "-c", program, *map(str, arguments)]
    status = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return [
        f"{time.perf_counter() - start:.2f}",
        int(re.search(r"VmHWM:\s*(\d+)", status)[1]) >> 10,
    ]


def ledger_scale(model, folder):
    """A real sweep's ledger is filled with made-up slower trials. `resume` replays the search."""
    rows = []
    for count in (1000, 10000):
        work = WorkFolder.at(folder / str(count))
        routes = f"threads=[1..{count // 10}] × streams=[1..10]"
        options = ["--routes", routes, "--search", "full", "--max-trials", 1, "--device", "cpu"]
        tune("sweep", model, *options, "--workdir", work.root)
        with work.ledger() as ledger:
            record = ledger.sweep(None)
            (default,) = ledger.trials(record.id)
            slow = replace(default, state=TrialState.ELIGIBLE, cost=9 * default.cost)
            pairs = ((t, s) for t in range(1, count // 10 + 1) for s in range(1, 11))
            named = ({"threads": str(t)} | ({"streams": str(s)} if s > 1 else {}) for t, s in pairs)
            trials = [replace(slow, id=id, route=Route(route)) for id, route in enumerate(named, 1)]
            unlimited = replace(record.settings, max_trials=None)
            ledger.save(replace(record, settings=unlimited, finals=None), trials)
        where = ("--workdir", work.root)
        finishing = cost_of("resume", *where)
        rows.append([count, *cost_of("show", *where), *cost_of("resume", *where), *finishing])
    headings = [
        "Trials",
        "show s",
        "MiB",
        "resume, complete s",
        "MiB",
        "resume with finals s",
        "MiB",
    ]
    print_table(headings, rows)


def main():
    parts = {each.__name__: each for each in (route_cost, equal_routes, ledger_scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    for name in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as folder:
            write_demo_model(model := Path(folder, "model.onnx"))
            parts[name](model, Path(folder))


if __name__ == "__main__":
    main()
