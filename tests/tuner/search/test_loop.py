"""The sweep's decisions, on a back end whose faults and times are scripted."""

import time
from pathlib import Path

import pytest

import routetune
from routetune.configs.disk import DiskFullError
from routetune.workers.executor import WorkerBugError
from support import models
from support.scripted import builds


def by_route(result):
    return {str(trial.route): trial for trial in result.trials}


def stored_engines():
    return {path.name for path in Path(".tune/engines").iterdir()}


def test_the_fastest_correct_route_wins_and_select_chooses_again(sweep, full_finals):
    result = sweep("mark=1 micros=500 + mark=2 micros=100 error=50 + mark=3 micros=3000")
    assert (result.verdict, result.winner.route["mark"]) == ("faster", "1")
    assert result.speedup.estimate == pytest.approx(2)
    assert [trial.status for trial in result.trials].count("inaccurate") == 1
    assert result.to_json()["frontier"] == [2, 1]
    assert stored_engines() == {trial.engine_sha256 for trial in result.trials[:3]}

    loose = routetune.select(threshold=0.1)
    assert (loose.winner.id, loose.speedup.estimate) == (2, pytest.approx(10))
    assert len(builds()) == 4
    Path(".tune/engines", loose.winner.engine_sha256).unlink()
    assert routetune.select(result, threshold=0.2).winner.id == 2
    assert builds()[4:] == ["2"]
    assert routetune.show(result.id).winner.id == 1


def test_a_crash_hang_or_kill_is_one_trials_result(sweep):
    routes = "build_fault=[segfault|oom|exit|refuse] + gate_fault=hang + timing_fault=segfault"
    result = sweep(f"{routes} + micros=500", trial_timeout="6s")
    trials = by_route(result)
    for route, status, cause in [
        ("build_fault=segfault", "crashed", "SIGSEGV while building"),
        ("build_fault=oom", "crashed", "out of memory"),
        ("build_fault=exit", "crashed", "code 7"),
        ("build_fault=refuse", "failed", "the runtime said no"),
        ("gate_fault=hang", "timed_out", "running the gate after 6 s"),
        ("timing_fault=segfault", "crashed", "being timed"),
    ]:
        assert (trials[route].status, cause in trials[route].reason) == (status, True)
    assert result.winner.route == {"micros": "500"}
    assert "Segmentation fault" in Path(result.to_json()["trials"][1]["log"]).read_text()


def test_a_bug_of_ours_stops_the_sweep_with_its_traceback(sweep):
    with pytest.raises(WorkerBugError, match="(?s)Traceback.*a bug of ours"):
        sweep("build_fault=bug")
    assert routetune.show().state == "incomplete"


def test_a_full_disk_stops_the_sweep_and_fails_no_trial(sweep):
    with pytest.raises(DiskFullError):
        sweep("build_fault=disk_full micros=500")
    Path("freed").touch()
    assert routetune.resume().winner.id == 1


def test_work_is_done_once_and_identical_engines_are_duplicates(sweep):
    first = sweep("mark=[0|1] × inert × micros=[1000|500]")
    assert len(builds()) == 4
    assert [t.duplicate_of for t in first.trials] == [None, None, 0, 1, None, None, 4, 5]
    assert first.winner.route == {"micros": "500"}
    assert sweep("mark=[0|1] × inert × micros=[1000|500]").to_json() == first.to_json()

    second = sweep("micros=2000")
    assert (second.verdict, len(second.trials), len(builds())) == ("default_stands", 2, 4)
    assert second.id != first.id


def test_the_winner_is_the_shortest_route_to_its_engine_whenever_that_was_built(sweep):
    first_wave = "mark=1 inert=on micros=500 + mark=[2..9]"
    result = sweep(f"{first_wave} + mark=1 micros=500", search="full", jobs=1)
    longer = result.trials[1]
    assert result.winner.route == {"mark": "1", "micros": "500"}
    assert (longer.status, longer.duplicate_of) == ("duplicate", result.winner.id)
    assert result.speedup.estimate == pytest.approx(2)
    assert routetune.resume().to_json() == result.to_json()
    assert routetune.export(output="best.onnx").exists()


def test_nothing_eligible(sweep):
    result = sweep("error=500", max_latency="0.1ms")
    assert (result.verdict, result.winner, result.speedup) == ("none_eligible", None, None)
    with pytest.raises(routetune.NoWinnerError):
        routetune.export(output="best.onnx")


@pytest.mark.parametrize("search", ["auto", "tpe", "mixed"])
def test_a_search_that_was_stopped_resumes_to_the_same_state(sweep, search):
    routes = "micros=[700..740] × error=[0|1|50]"
    whole = sweep(routes, search=search, max_trials=14, workdir="whole")
    assert len(sweep(routes, search=search, max_trials=6).trials) == 6
    resumed = routetune.resume(max_trials=14)
    assert [(t.route, t.status) for t in resumed.trials] == [
        (t.route, t.status) for t in whole.trials
    ]


def test_a_budget_ends_a_hung_build_and_still_holds_the_finals(sweep, full_finals):
    started = time.monotonic()
    result = sweep("build_fault=hang", budget="8s")
    assert (result.verdict, result.to_json()["stopped_by"]) == ("default_stands", "budget")
    assert time.monotonic() - started < 300  # The hang lasts 600.


def test_a_changed_model_is_refused_by_resume_and_is_a_new_sweep(sweep, mlp):
    first = sweep("micros=500", max_trials=1)
    models.save(models.mlp(seed=1), mlp)
    with pytest.raises(routetune.InputError, match="a change in the model"):
        routetune.resume()
    assert sweep("micros=500", max_trials=1).id != first.id


def test_throughput_is_searched_over_batch_under_a_latency_bound(sweep, mlp):
    models.save(models.mlp("N"), mlp)
    result = sweep(
        "batch=4 micros=2000 + batch=8 micros=3000",
        objective="throughput",
        max_latency="2.5ms",
        shapes="x:1x32",
        max_shapes="x:8x32",
    )
    assert (result.winner.route["batch"], result.speedup.estimate) == ("4", pytest.approx(2))
    assert "over --max-latency" in result.trials[2].reason


def test_the_objective_is_over_the_weighted_mix_and_each_shape_is_shown(sweep, mlp):
    models.save(models.mlp("N"), mlp)
    routes = "micros=200 second=9 + micros=800"
    document = sweep(routes, profile=["N=1 weight=3", "N=64 name=bulk"]).to_json()
    winner = document["trials"][document["winner"]]
    assert winner["latency_ms"]["median"] == pytest.approx((3 * 0.2 + 1.8) / 4)
    shown = [(each["name"], each["median_ms"]) for each in winner["profiles"]]
    assert shown == [("N=1", 0.2), ("bulk", pytest.approx(1.8))]
    assert sweep(routes, profile=["N=1", "N=64 weight=3"]).winner.route == {"micros": "800"}


def test_max_memory(sweep, mlp):
    form = "(float[1,1] x) => (float[1,8000000] y)"
    models.save(models.build(form, "y = Mul(x, w)", w=models.normal(1, 8_000_000)), mlp)
    (trial,) = sweep("inert=off", max_memory="16MiB").trials
    assert "over --max-memory 16 MiB" in trial.reason
    assert sweep("inert=off", max_memory="2GiB").winner.memory_bytes > 16 << 20


def test_compare_times_again_and_changes_nothing(sweep):
    before = sweep("micros=500").to_json()
    comparison = routetune.compare(against="mark=9 micros=250 error=50")
    assert (comparison.verdict, comparison.speedup.estimate) == ("slower", pytest.approx(0.5))
    assert comparison.against.status == "inaccurate"
    assert routetune.show().to_json() == before
    assert len(stored_engines()) == 1


def test_the_knobs_that_earned_the_gain_are_listed(sweep):
    earned = sweep("micros=[1000|250] × error=1").to_json()["earned"]
    assert (earned[0]["knob"], earned[0]["speedup"]) == ("micros", pytest.approx(4))
