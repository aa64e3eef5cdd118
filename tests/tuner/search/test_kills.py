import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import routetune
from support.cli import TESTS, with_path
from support.scripted import builds

pytestmark = pytest.mark.slow

MARKS = 40
SWEEP = ["sweep", "mlp.onnx", "--jobs", "2", "--routes"]


def launch(module, *arguments):
    command = [sys.executable, "-m", f"support.{module}", *map(str, arguments)]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, env=with_path(TESTS), stdout=pipe, stderr=pipe, text=True)


def finished():
    return {t.id: t for t in routetune.show().trials if t.status != "pending"}


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def workers_here():
    processes = psutil.process_iter(["cwd", "cmdline"])
    here = [p.info["cmdline"] or () for p in processes if p.info["cwd"] == str(Path.cwd())]
    return [command for command in here if "routetune.workers.child" in command]


@pytest.mark.parametrize("seed", range(3))
def test_sigkill_at_eight_seeded_points_loses_and_repeats_nothing(mlp, seed):
    generator = random.Random(seed)
    phases = [*generator.sample(["building", "timing", "committing"] * 2, 6), "finals", "finals"]
    command, before = [*SWEEP, f"mark=[0..{MARKS}] + mark=99 micros=500", "--search", "full"], {}
    for phase in phases:
        occurrence = generator.randint(1, {"committing": 3, "timing": 40}.get(phase, 10))
        built_before = len(builds()) if before else 0
        delay_s = generator.uniform(0, 0.003)
        process = launch("killable", phase, occurrence, delay_s, *command)
        errors = process.communicate()[1]
        assert process.returncode == -signal.SIGKILL, errors
        wait_for(lambda: not workers_here())
        now, marks = finished(), {t.route.get("mark", "0") for t in before.values()}
        assert before.items() <= now.items()
        assert not before or marks.isdisjoint(builds()[built_before:])
        command, before = ["resume"], now

    built_before, process = builds(), launch("scripted", "resume")
    assert process.wait() == 0
    result = routetune.show()
    assert (result.state, result.winner.route["mark"]) == ("complete", "99")
    assert [t.route.get("mark", "0") for t in result.trials] == [*map(str, range(MARKS + 1)), "99"]
    assert {trial.status for trial in result.trials} == {"eligible"}
    assert builds() == built_before


@pytest.mark.parametrize(
    ("number", "code"), [(signal.SIGKILL, -9), (signal.SIGINT, 130), (signal.SIGTERM, 143)]
)
def test_a_running_sweep_can_be_read_and_stopped_but_not_joined(mlp, number, code):
    process = launch("scripted", *SWEEP, "build_fault=hang")
    try:
        wait_for(Path("hanging").exists)
        running = routetune.show()
        assert running.state == "incomplete"
        with pytest.raises(routetune.InputError, match="already running"):
            routetune.resume()
        with pytest.raises(routetune.InputError, match="has not finished"):
            routetune.export(output="best.onnx")
        assert workers_here()
    finally:
        process.send_signal(number)
    errors = process.communicate()[1]
    assert process.returncode == code
    assert code < 0 or f"tune resume {running.id}" in errors
    wait_for(lambda: not workers_here())
