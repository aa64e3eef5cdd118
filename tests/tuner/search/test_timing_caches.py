"""What a sweep does for a back end that times kernels as it builds."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import pytest

import routetune
from routetune.evaluators.backends import watch
from routetune.evaluators.backends.base import Machine
from routetune.search import timing_caches
from routetune.search.timing_caches import TimingCaches
from routetune.workers.executor import Order
from routetune.workers.pool import LocalPool
from support.kernel_timing import GPU, TimesKernels, caches_used, is_locked, take_the_gpu

MACHINE = Machine("tensorrt", "cuda:0", version="11.1", hardware="H100")


@pytest.fixture
def kernel_timing_sweep(sweep, monkeypatch):
    monkeypatch.setattr(
        "routetune.evaluators.backends.candidates", lambda *request: [TimesKernels("cpu")]
    )
    return sweep


def test_only_routes_with_the_same_builder_settings_share_a_cache(kernel_timing_sweep):
    heard = []
    result = kernel_timing_sweep(
        "precision=int8-dynamic + mark=1 micros=500", on_progress=heard.append
    )
    swept = caches_used()
    default, others, of_rebuilds = swept[0], swept[1:3], swept[3:]
    (marked,) = set(others) - {default}
    assert default in others
    assert len({default, marked, *of_rebuilds}) == 2 + len(of_rebuilds)
    assert marked.parent == Path(".tune/timing-caches").absolute()

    (early,) = [each for each in heard if each.forecast]
    assert early.done == 1
    assert "2 more routes and the finals will take about" in early.forecast

    breakdown = routetune.profile(result)
    (winners,) = set(caches_used()[len(swept) :]) - {default}
    assert winners in (marked, *of_rebuilds)
    assert "of a rebuild" in breakdown.notes[0]
    routetune.clean()
    assert not marked.exists()


def test_waiting_for_the_gpu_does_not_count_against_a_time_limit():
    with LocalPool(1) as pool:
        pool.submit(Order(take_the_gpu(GPU), Path("log"), 60))  # The worker has then started.
        pool.wait()
        with watch.gpu_lock(GPU, exclusive=False):
            pool.submit(Order(take_the_gpu(GPU), Path("log"), 1))
            assert pool.wait(time.monotonic() + 1.5) == []
        assert pool.wait()[0][1] == "done"
        pool.submit(Order(take_the_gpu(GPU, hold_s=60), Path("log"), 0.5))
        assert pool.wait()[0][1].failure.state == "timed_out"


def test_a_timing_that_waits_goes_before_those_who_come_to_share(monkeypatch):
    order, waiting = [], threading.Semaphore(0)
    monkeypatch.setattr(watch, "while_waiting", lambda: waiting.release() or nullcontext())

    def take(exclusive):
        with watch.gpu_lock(GPU, exclusive=exclusive):
            order.append(exclusive)

    with ThreadPoolExecutor(2) as threads, watch.gpu_lock(GPU, exclusive=False):
        for exclusive in (True, False):
            threads.submit(take, exclusive)
            assert waiting.acquire(timeout=5)
        assert order == []
    assert order == [True, False]


def test_a_sharer_that_the_timing_waits_for_does_not_give_way_for_ever(monkeypatch):
    waiting = threading.Event()
    monkeypatch.setattr(watch, "while_waiting", lambda: waiting.set() or nullcontext())
    monkeypatch.setattr(watch, "_GIVES_WAY_S", 0.1)

    def take(exclusive):
        with watch.gpu_lock(GPU, exclusive=exclusive):
            return True

    with ThreadPoolExecutor(2) as threads, watch.gpu_lock(GPU, exclusive=False):
        timing = threads.submit(take, True)
        assert waiting.wait(5)
        assert threads.submit(take, False).result(5) and not timing.done()


def test_a_sweep_lets_go_of_the_gpu_while_it_compiles():
    with watch.gpu_lock(GPU, exclusive=True):
        with watch.off_the_gpu(), watch.off_the_gpu():
            assert not is_locked(GPU)
        assert is_locked(GPU)
    with watch.off_the_gpu():
        pass
    assert not is_locked(GPU)


def test_each_release_and_gpu_has_its_own(tmp_path):
    machines = [MACHINE, replace(MACHINE, version="11.2"), replace(MACHINE, hardware="L4")]
    assert len({TimingCaches(tmp_path, each).file_for({}) for each in machines}) == 3


def test_those_used_longest_ago_make_room(tmp_path, monkeypatch):
    monkeypatch.setattr(timing_caches, "_MOST_BYTES", 25)
    caches = TimingCaches(tmp_path, MACHINE)
    files = [caches.file_for({"opt_level": level}) for level in "012"]
    for age, file in enumerate(files):
        file.write_bytes(bytes(10))
        os.utime(file, (0, 100 - age))
    caches.file_for({})
    assert [file.exists() for file in files] == [True, True, False]
