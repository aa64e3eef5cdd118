"""Timing on a GPU where other processes break in."""

from types import SimpleNamespace

from routetune.evaluators.backends import timing
from routetune.evaluators.backends.results import Timing

STEADY = [2.0, 2.01] * 5
WITH_A_TAIL = [2.0] * 19 + [5.0]


def disturbed(median):
    return [2.0, median, median, median, 4.0] * 2


def measured(monkeypatch, *windows):
    """Return the calls that stand, and how many windows were timed."""
    left = list(windows)
    monkeypatch.setattr(timing, "measure", lambda *_: Timing(left.pop(0), 20))
    monkeypatch.setattr(timing, "time", SimpleNamespace(sleep=lambda _: None))
    result = timing.measure_between_others(None, timing.Window(5, 20))
    return result.latencies_ms, len(windows) - len(left)


def test_a_disturbed_window_is_timed_again(monkeypatch):
    assert measured(monkeypatch, disturbed(2.4), STEADY, STEADY) == (STEADY, 2)


def test_an_engine_s_own_tail_is_kept(monkeypatch):
    assert measured(monkeypatch, WITH_A_TAIL, STEADY) == (WITH_A_TAIL, 1)


def test_if_none_is_steady_the_quickest_of_five_stands(monkeypatch):
    windows = [disturbed(median) for median in (2.6, 2.2, 2.4, 2.8, 2.4, 2.1)]
    assert measured(monkeypatch, *windows) == (disturbed(2.2), 5)
