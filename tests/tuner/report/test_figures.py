"""Figures that agree with each other, from made-up times in a real sweep's ledger."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

import routetune
from routetune.cli import live, sweep_view
from routetune.report import effects, facts, reasons, rows
from routetune.search.listening import Progress
from routetune.storage.folder import WorkFolder
from routetune.storage.trial_record import Speed


def rescreened(result, times):
    """The sweep's JSON, had screening measured these ms and drift-corrected costs."""
    with WorkFolder.at(".tune").ledger() as ledger:
        changed = []
        for trial in ledger.trials(result.id):
            ms, cost = times[str(trial.route)]
            changed.append(replace(trial, speed=Speed(ms, ms, 1000 / ms), cost=cost))
        ledger.save_trials(result.id, changed)
    return routetune.show().to_json()


def printed(document, capsys):
    sweep_view.sweep(document, lambda *words: " ".join(["tune", *words]))
    return capsys.readouterr().out


def test_a_screened_route_is_shown_on_the_scale_of_the_finals(sweep, capsys):
    """Its raw time is under the default route's in the finals, though it is the slower."""
    result = sweep("micros=2000")
    document = rescreened(result, {"default": (0.72, 0.72), "micros=2000": (0.8, 0.84)})
    assert [row.cells for row in rows.rows(document)] == [
        ["0", "default", "1.000", "1.000", "0", "winner"],
        ["1", "micros=2000", "~1.167", "~1.167", "0", "17% slower"],
    ]
    assert document["trials"][1]["latency_ms"]["median"] == 0.8
    reports = [routetune.write_report(output=name).read_text() for name in ("r.html", "r.md")]
    for shown in (printed(document, capsys), *reports):
        assert "~1.167" in shown
        assert "0.8000" not in shown
    assert ",1.1666" in routetune.write_report(output="r.csv").read_text()


def test_a_slow_screening_of_the_default_route_flatters_no_other(sweep):
    result = sweep("micros=[995|1500]")
    screened = {"default": (2, 2), "micros=995": (0.995, 0.995), "micros=1500": (0.995, 0.995)}
    assert rescreened(result, screened)["trials"][2]["comparable"]["cost"] == pytest.approx(0.995)


def test_knobs_that_were_only_timed_together_share_one_gain(sweep):
    document = sweep("micros=500 mark=1 + micros=500 error=50 + error=50").to_json()
    assert facts.earning_steps(document) == [("micros=500 mark=1", pytest.approx(2))]
    document["trials"][1]["repair"] = {"nodes": [], "barriers": ["a", "b"]}
    assert facts.measurements(document)[-1] == "#1 stops fusions after 2 nodes: a, b"


def test_two_knobs_that_earn_the_same_gain_do_not_both_claim_it(sweep):
    result = sweep("micros=500 mark=1 + micros=500 error=50 + mark=1 error=50")
    with WorkFolder.at(".tune").ledger() as ledger:
        trials = ledger.trials(result.id)
        alone = [replace(t, route=t.route.without("error")) for t in trials[2:]]
        ledger.save_trials(result.id, alone)
    times = {"default": 1.0, "micros=500 mark=1": 0.5, "micros=500": 0.505, "mark=1": 0.51}
    document = rescreened(result, {route: (ms, ms) for route, ms in times.items()})
    assert "Earned by: micros=500 1.98×, then mark=1 1.01×" in facts.measurements(document)
    assert [(e.change, round(e.speedup, 2), e.spread) for e in effects.effects(document)] == [
        ("micros=500", 1.98, "1.02× to 1.98×"),
        ("mark=1", 1.01, "1.01× to 1.96×"),
    ]


def test_a_stopped_search_says_what_it_did_not_try_and_how_to_go_on(sweep, capsys):
    document = sweep("micros=[1000|500|250] × flip", max_trials=1).to_json()
    assert reasons.verdict(document) == [
        "The default route stands only because no other route was tried.",
        "--max-trials stopped the search after 1 route, with 5 not tried. No route with these "
        "was tried: micros=[500|250], flip=on.",
    ]
    command = f"tune resume {document['sweep']} --max-trials 6"
    assert command in printed(document, capsys)
    for name in ("r.html", "r.md"):
        assert command in routetune.write_report(output=name).read_text()
    assert routetune.resume(max_trials=6).to_json()["untried"] is None


def test_progress_numbers_trials_as_the_table_does_and_leaves_notes_to_it(sweep, capsys):
    display = live.display(holds_notes=True)
    document = sweep("micros=500", on_progress=display.update).to_json()
    display.update(Progress("", note="Only progress tells this."))
    display.close(document["notes"])
    progress = capsys.readouterr().err
    assert re.findall(r"#(\d) (\S+):.*\((.*) done", progress) == [
        ("0", "default", "1 of 2"),
        ("1", "micros=500", "2 of 2"),
    ]
    everything = progress + printed(document, capsys)
    assert {everything.count(note) for note in (*document["notes"], "Only progress")} == {1}


def test_a_gate_that_zeros_would_pass_is_a_warning_beside_the_verdict(sweep):
    document = sweep("inert=off", metric="l2", threshold=500).to_json()
    (warning,) = document["warnings"]
    assert warning.startswith("An all-zero 'y' would pass")
    page = Path(routetune.write_report(output="r.html")).read_text()
    assert "Warning: An all-zero" in page.partition('"verdict doubtful"')[2].split("</section>")[0]
