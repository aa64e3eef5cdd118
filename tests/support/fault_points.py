"""Strikes points of a small sweep, its exports and its removal, and prints what went wrong.

python -m support.fault_points [--sample N] [--seed N] [--jobs N]
"""

import argparse
import gc
import json
import os
import random
import shutil
import sys
import tempfile
import traceback
from collections import Counter
from dataclasses import dataclass
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import routetune
from routetune.cli import main
from routetune.evaluators.backends import watch
from routetune.search import finals
from routetune.session import tidying
from routetune.storage.folder import WorkFolder
from support import faults, models, scripted

ROUTES = "mark=[1|2] micros=[500|700] + precision=int8 micros=400 + flip=on"
SWEEP = ("sweep", "mlp.onnx", "--routes", ROUTES, "--search", "full", "--inputs", "samples")
_PRELOADED = ("api.export", "api.remove", "api.clean", "cli.views", "cli.live")


@dataclass(frozen=True)
class Scenario:
    start: str
    """The project that it begins with: `new`, or `swept`."""
    command: tuple


@dataclass(frozen=True)
class Ran:
    code: int
    stderr: str
    journal: list

    def noted(self, kind):
        return [what for each, what in self.journal if each == kind]


def scenarios(sweep):
    exports = {
        f"export {format}": Scenario("swept", ("export", "-o", "out/best", "--format", format))
        for format in ("engine", "onnx", "bundle", "triton")
    }
    return {
        "sweep": Scenario("new", SWEEP),
        **exports,
        "export a loser": Scenario("swept", ("export", "-o", "out/best", "--trial", "2")),
        "remove": Scenario("swept", ("remove", sweep)),
        "clean": Scenario("swept", ("clean", "--older-than", "0.001s")),
    }


def tune(command, strike_at=None, mode=None):
    """Run a command in a fork of this process."""
    with tempfile.TemporaryFile() as stderr, tempfile.TemporaryFile() as journal:
        if not (pid := os.fork()):
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            os.dup2(stderr.fileno(), 2)
            code = 99
            try:
                faults.Injector(journal.fileno(), strike_at, mode).install()
                main([*command, "--json"])
            except SystemExit as end:
                code = end.code
            except BaseException:
                traceback.print_exc()
            sys.stderr.flush()
            os._exit(code)
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        stderr.seek(0)
        journal.seek(0)
        lines = journal.read().decode().splitlines()
        return Ran(code, stderr.read().decode(), [line.split("\t") for line in lines])


def outcomes():
    """The state of each finished trial, by route, and the winner's route."""
    folder = WorkFolder.at(".tune")
    if not folder.has_ledger:
        return {}, None
    with folder.ledger() as ledger:
        if not ledger.sweeps():
            return {}, None
        (record,) = ledger.sweeps()
        trials = ledger.trials(record.id)
    states = {str(each.route): str(each.state) for each in trials if each.state.is_finished}
    return states, record.finals and str(trials[record.finals.winner].route)


def exported():
    """The size of each file that can be seen in the output folder."""
    files = (path for path in Path("out").rglob("*") if path.is_file())
    return {str(path): path.stat().st_size for path in files if "/." not in str(path)}


def broken_engines():
    folder = WorkFolder.at(".tune")
    return [
        path.name
        for store in (folder.engines, folder.models)
        for path in store.folder.glob("[0-9a-f]" * 64)
        if not store.is_intact(path.name)
    ]


def leftovers():
    """What `tune clean` would still find, and drafts of exports."""
    folder = WorkFolder.at(".tune")
    with folder.ledger() as ledger:
        unused, _ = tidying.unused(tidying.everything_stored(folder), [], folder, ledger)
    return [*unused, *Path("out").rglob(".*")]


def violations(scenario, expected, ran, mode):
    """Yield each promise that the fault broke, at once or after the command was run again."""
    (states, winner), files = expected
    message = [line for line in ran.stderr.splitlines() if line.startswith("Error: ")]
    if ran.code not in ((-9,) if mode in ("kill", "torn") else (0, 1)):
        yield f"exit code {ran.code}: {ran.stderr[-600:]}"
    elif ran.code == 1 and (len(message) != 1 or "Traceback" in ran.stderr):
        yield f"no clear message: {ran.stderr[-600:]}"
    found, _ = outcomes()
    if lost := set(ran.noted("finished")) - found.keys():
        yield f"finished trials were lost: {lost}"
    if states and (blamed := found.items() - states.items()):
        yield f"a route was blamed: {blamed}"
    if broken := broken_engines():
        yield f"broken engines: {broken}"
    if exported() not in ({}, files) or (ran.code == 0 and exported() != files):
        yield f"a broken export: {exported()}"
    if found and not states and tune(("export", "-o", "spared.onnx")).code:
        yield "the sweep is listed, and has lost its engine"

    is_removed_already = scenario.command[0] == "remove" and not found
    if not is_removed_already and (again := tune(scenario.command)).code:
        yield f"it did not recover: {again.stderr[-600:]}"
    elif (outcomes(), exported()) != ((states, winner), files):
        yield f"it ended otherwise: {outcomes()}, {exported()}"
    elif tune(("clean",)).code or leftovers():
        yield f"files were left: {leftovers()}"


def in_copy_of(project):
    """Commands run at one path for each process, which the ledger may have stored."""
    here = project.with_name(f"process-{os.getpid()}")
    os.chdir(project.parent)
    shutil.rmtree(here, ignore_errors=True)
    shutil.copytree(project, here)
    os.chdir(here)


def strike(case):
    root, name, scenario, expected, point, mode = case
    in_copy_of(root / scenario.start)
    ran = tune(scenario.command, point, mode)
    try:
        found = list(violations(scenario, expected, ran, mode))
    except Exception:
        found = [traceback.format_exc()[-600:]]
    return {"command": name, "mode": mode, "struck": ran.noted("struck"), "violations": found}


def make_projects(root):
    """Return the id of the sweep in `swept`."""
    (root / "new/samples").mkdir(parents=True)
    model = models.mlp()
    models.save(model, root / "new/mlp.onnx")
    (given,) = model.graph.input
    shape = [dim.dim_value for dim in given.type.tensor_type.shape.dim]
    for seed in range(12):
        np.savez(root / f"new/samples/{seed}.npz", **{given.name: models.normal(*shape, seed=seed)})
    shutil.copytree(root / "new", root / "swept")
    os.chdir(root / "swept")
    # Unlike the others it is not forked, so that they find everything loaded.
    sweep = routetune.sweep("mlp.onnx", ROUTES, search="full", inputs="samples")
    gc.collect()
    gc.freeze()
    return sweep.id


def every_case(root):
    for name, scenario in scenarios(make_projects(root)).items():
        in_copy_of(root / scenario.start)
        ran = tune(scenario.command)
        assert ran.code == 0, ran.stderr
        expected = outcomes(), exported()
        for point, kind in enumerate(ran.noted("point")):
            for mode in faults.MODES:
                if mode != "torn" or kind == "open":
                    yield root, name, scenario, expected, point, mode


def run():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sample", type=int, help="Strike so many points of each command.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()
    for module in _PRELOADED:
        import_module(f"routetune.{module}")
    scripted.install()
    faults.run_jobs_in_this_process()
    finals.LOOKS = {2: 0.05}  # The times are scripted, so two rounds tell.
    watch.cpu_disturbances = lambda machine: []
    with tempfile.TemporaryDirectory() as folder:
        cases = list(every_case(Path(folder).resolve()))
        random.Random(options.seed).shuffle(cases)
        taken = Counter()
        chosen = []
        for case in cases:
            taken[case[1]] += 1
            if options.sample is None or taken[case[1]] <= options.sample:
                chosen.append(case)
        with get_context("fork").Pool(options.jobs) as pool:
            for result in pool.imap_unordered(strike, chosen):
                print(json.dumps(result | {"of": taken[result["command"]]}), flush=True)


if __name__ == "__main__":
    run()
