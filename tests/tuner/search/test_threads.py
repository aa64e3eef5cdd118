"""What a thread count adds is told apart, and a busy machine does not choose it."""

import subprocess
import sys
import time

import psutil
import pytest

import routetune
from routetune.evaluators.backends import cpu_load
from support.cli import said

ROUTES = "micros=500 × threads=[auto|3]"  # The scripted back end halves its time on three threads.


def set_busy(monkeypatch, is_busy):
    monkeypatch.setattr(cpu_load.Load, "is_busy", is_busy)


def test_the_gain_at_the_default_thread_count_is_given_apart(sweep, monkeypatch):
    set_busy(monkeypatch, False)
    sweep("micros=400 threads=3")
    document = routetune.show().to_json()
    gains = {name: each["estimate"] for name, each in document["thread_gains"].items()}
    assert gains == pytest.approx({"at_default_threads": 2.5, "from_threads": 2})
    assert (document["speedup"]["estimate"], document["was_busy"]) == (pytest.approx(5), False)
    assert "Earned by: micros=400 2.50×, then threads=3 2.00×" in said(routetune.show())
    assert len(document["trials"]) == 2


def test_the_winners_route_without_its_thread_count_is_a_finalist(sweep, monkeypatch):
    set_busy(monkeypatch, False)
    rows = sweep(ROUTES).summary.rows
    assert [(row.route, row.result) for row in rows if row.final] == [
        ("micros=500 threads=3", "winner"),
        ("micros=500", "2.00× slower"),
        ("default", "4.00× slower"),
    ]


def test_on_a_busy_machine_a_thread_count_does_not_win(sweep, monkeypatch):
    set_busy(monkeypatch, True)
    document = sweep(ROUTES).to_json()
    assert document["trials"][document["winner"]]["route"] == {"micros": "500"}
    assert (document["speedup"]["estimate"], document["was_busy"]) == (pytest.approx(2), True)
    assert document["thread_gains"] is None
    assert "--fixed threads=1" in document["notes"][-1]


def test_another_programs_time_counts_and_our_own_does_not(monkeypatch):
    """The machine's total is scripted, since the tests themselves may share it."""
    spin = "import time\nwhile time.process_time() < 0.3: pass\nprint(flush=True)\ninput()"
    idle = psutil.cpu_times()._make([0] * len(psutil.cpu_times()))
    total = [0.0]
    monkeypatch.setattr(psutil, "cpu_times", lambda percpu: [idle._replace(user=total[0])])
    ours, others = cpu_load.Load(), cpu_load.Load()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", spin], **pipes) as child:
        with ours.watching():
            child.stdout.readline()
            time.sleep(0.25)
            total[0] += 0.3
        with others.watching():
            time.sleep(0.5)
            total[0] += 60
        child.communicate(b"\n")
    assert (ours.is_busy, others.is_busy) == (False, True)
