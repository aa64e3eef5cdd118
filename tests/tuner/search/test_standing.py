"""A sweep that goes on keeps its winner until the next finals end."""

import itertools
from types import SimpleNamespace

import pytest

import routetune
from routetune.api.list_sweeps import list_sweeps


def stop_when(is_time):
    def listen(progress):
        if is_time(progress):
            assert list_sweeps()["sweeps"][0]["running"]
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        routetune.resume(max_trials=9, on_progress=listen)
    assert not list_sweeps()["sweeps"][0]["running"]
    routetune.clean()
    return routetune.show()


def test_stopping_a_search_that_went_on_leaves_its_winner(sweep, monkeypatch):
    monkeypatch.setattr("routetune.search.retention._SPARE_ENGINES", 0)
    routes = "mark=1 inert=on micros=500 + mark=1 micros=500 + mark=2 micros=100"
    first = sweep(routes, search="full", max_trials=2)
    engine = routetune.export(output="first.onnx").read_bytes()

    in_the_search = stop_when(lambda progress: progress.finished)
    assert (in_the_search.winner.id, in_the_search.speedup) == (1, first.speedup)

    # By now, a shorter route to the same engine has taken the winner's measurements over.
    in_the_finals = stop_when(lambda progress: "round" in progress.doing)
    assert in_the_finals.winner.route == {"mark": "1", "micros": "500"}
    assert in_the_finals.speedup == first.speedup
    assert routetune.export(output="again.onnx").read_bytes() == engine
    assert routetune.export(output="m.bundle", format="bundle").exists()

    assert routetune.resume().winner.route == {"mark": "2", "micros": "100"}


@pytest.mark.slow
def test_the_time_left_falls_through_the_finals(sweep, monkeypatch):
    monkeypatch.setattr("routetune.search.finals.LOOKS", {4: 0.05})
    ticks = itertools.count(step=100)
    monkeypatch.setattr("routetune.search.rounds.time", SimpleNamespace(monotonic=ticks.__next__))
    heard = []
    sweep("micros=500", jobs=1, on_progress=heard.append)
    left_s = [each.remaining_s for each in heard if "round" in each.doing]
    assert left_s[1:] == pytest.approx([300, 200, 100], abs=5)
