"""What the verdict shows, from chosen times in a real sweep's ledger."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

import routetune
from routetune.api.summary.model import Advice, Kind
from routetune.cli import live, sweep_view
from routetune.report import forms
from routetune.search.listening import Progress
from routetune.search.screening import Screener
from routetune.storage.folder import WorkFolder
from routetune.storage.trial_record import Speed
from support.cli import refusal, said, tune, tune_json


def screen_as(monkeypatch, times):
    """Screening measures these ms for some routes, whatever the finals then find."""
    screen = Screener.screen

    def changed(trial):
        ms = times.get(str(trial.route))
        return replace(trial, speed=Speed(ms, 3 * ms, 1000 / ms), cost=ms) if ms else trial

    monkeypatch.setattr(Screener, "screen", lambda *given: list(map(changed, screen(*given))))


def printed(document, capsys):
    sweep_view.sweep(document, lambda *words: " ".join(["tune", *words]))
    return capsys.readouterr().out


def test_the_verdict_is_short_and_has_the_winner_first(sweep, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    routes = "micros=[500|2000|3000] + micros=250 error=[20|50] + inert=on + build_fault=refuse"
    result = sweep(routes, metric="rel", threshold=0.01)
    title, *lines = printed(result.to_json(), capsys).splitlines()
    assert title.startswith(f"Sweep {result.id}: mlp.onnx, onnxruntime on ")
    assert lines == [
        "Winner: micros=500",
        "  2.00× the default route's speed (95% interval 2.00 to 2.00, 2 rounds)",
        "",
        "#  Route           ms  Loss  Result",
        "1  micros=500  0.5000     0  winner",
        "0  default      1.000     0  2.00× slower",
        "",
        "2 routes screened no faster than the winner.",
        "2 routes failed the gate, such as #4 micros=250 error=20: rel 0.02 on 'y' is not",
        "  under 0.01.",
        "#7 build_fault=refuse could not be built or run: the runtime said no.",
        "1 route gave the same engine as another.",
        "Accuracy was checked on generated inputs. Give real ones with --inputs.",
        *lines[13:-4],  # On a busy machine, a note says so.
        "",
        f"See every route: tune show {result.id}",
        f"Let #4 in, if a loss of 0.021 will do: tune select {result.id} --threshold 0.021",
        f"Export it: tune export {result.id} -o best.onnx",
    ]
    sweep_view.sweep(result.to_json(), lambda *words: " ".join(["tune", *words, "--server", "URL"]))
    assert re.findall(r"tune (\w+)", capsys.readouterr().out) == ["show", "export"]
    assert routetune.select(threshold=0.021).winner.id == 4


def test_a_screened_time_is_shown_as_it_was_measured(sweep, monkeypatch):
    screen_as(monkeypatch, {"default": 0.72, "micros=2000": 0.8})
    result = sweep("micros=2000", objective="p99")
    assert [(row.final, row.screened, row.result) for row in result.summary.rows] == [
        (pytest.approx(1), pytest.approx(2.16), "winner"),
        (None, pytest.approx(2.4), "slower in screening"),
    ]
    assert result.to_json()["trials"][1]["comparable"]["median_ms"] == 0.8
    reports = [routetune.write_report(output=name).read_text() for name in ("r.html", "r.md")]
    for shown in (tune("show").stdout, *reports):
        assert "2.400" in shown
    assert ",0.8,2.4" in routetune.write_report(output="r.csv").read_text()


def test_a_route_that_screened_faster_than_the_winner_goes_to_the_finals(sweep, monkeypatch):
    """The best in screening is the worst in the finals, and kept the real best out of them."""
    screen_as(monkeypatch, {"micros=2000": 0.3})
    result = sweep("micros=[2000|500]")
    assert (result.winner.route, result.speedup.estimate) == ({"micros": "500"}, pytest.approx(2))
    assert [row.result for row in result.summary.rows] == ["winner", "2.00× slower", "4.00× slower"]


def test_knobs_that_no_finalist_tells_apart_share_one_gain(sweep):
    (step,) = sweep("micros=500 mark=1 + micros=500 error=50 + error=50").to_json()["steps"]
    assert (step["route"], step["speedup"]) == ({"micros": "500", "mark": "1"}, pytest.approx(2))


@pytest.mark.parametrize(
    ("backend", "plans", "is_said"),
    [("tensorrt-rtx", 21, True), ("tensorrt-rtx", 2, False), ("tensorrt", 21, False)],
)
def test_the_memory_of_many_plans_is_stated(sweep, backend, plans, is_said):
    result = sweep("micros=500")
    with WorkFolder.at(".tune").ledger() as ledger:
        record, winner = ledger.sweep(result.id), ledger.trials(result.id)[1]
        recipe = replace(winner.recipe, build_options={"kernels": "on"})
        record = replace(record, machine=replace(record.machine, backend=backend))
        ledger.save(record, [replace(winner, recipe=recipe, plans=plans)])
    text = said(routetune.show())
    assert ("TensorRT plans hold" in text) == ("about 1,400 MiB more GPU memory" in text) == is_said


def test_a_winner_with_kernels_is_for_a_bundle_and_other_exports_say_what_they_take(sweep):
    result = sweep("micros=[500|520]")
    with WorkFolder.at(".tune").ledger() as ledger:
        winner = ledger.trials(result.id)[1]
        with_kernels = replace(winner.recipe, build_options={"kernels": "on"})
        ledger.save_trials(result.id, [replace(winner, recipe=with_kernels)])
    assert "Other formats take #2, at 1.92× the default route's speed." in said(routetune.show())
    assert routetune.show().summary.advice[-1].options["--format"] == "bundle"
    assert tune_json("export", "-o", "best.onnx")["trial"] == 2
    assert "only a bundle can run" in refusal("export", "-o", "best.onnx", "--trial", 1)


def test_a_stopped_search_says_what_it_did_not_try_and_how_to_go_on(sweep, capsys):
    result = sweep("micros=[1000|500|250] × flip", max_trials=1)
    assert (
        result.summary.headline == "The default route stands only because no other route was tried."
    )
    assert "--max-trials stopped the search after 1 route, with 5 not tried." in said(result)
    assert "No route with these was tried: micros=[500|250], flip=on." in said(result)
    command = f"tune resume {result.id} --max-trials 6"
    assert command in printed(result.to_json(), capsys)
    for name in ("r.html", "r.md"):
        assert command in routetune.write_report(output=name).read_text()
    assert routetune.resume(max_trials=6).to_json()["untried"] is None


def test_advice_has_its_work_folder_and_a_served_report_no_path(sweep, tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    workdir = tmp_path / "work dir"
    result = sweep("micros=500", max_trials=1, workdir=workdir)
    folder = WorkFolder.at(workdir)
    with folder.ledger() as ledger:
        ledger.add_notes(result.id, [f"{tmp_path}/mlp.onnx has a node /tmp/MatMul."])
    command = f"tune resume {result.id} --max-trials 2 --workdir '{workdir}'"
    assert command in " ".join(tune("show", "--workdir", workdir).stdout.replace("\\", "").split())
    assert command in routetune.write_report(output="r.md", workdir=workdir).read_text()
    for form in ("html", "md", "csv"):
        assert str(tmp_path) not in forms.render(result, form, workdir)
    assert "mlp.onnx has a node /tmp/MatMul." in forms.render(result, "md", workdir)


def test_a_running_sweep_is_not_advised_to_resume(sweep):
    summaries = []

    def look(progress):
        if progress.finished:
            summaries.append(routetune.show().summary)

    result = sweep("micros=500", on_progress=look)
    assert {(each.headline, len(each.advice)) for each in summaries} == {
        ("This sweep is running, so there is no winner yet.", 0)
    }
    with WorkFolder.at(".tune").ledger() as ledger:
        ledger.save(replace(ledger.sweep(result.id), finals=None))
    assert routetune.show().summary.advice == [Advice("resume", result.id)]


def test_progress_numbers_trials_as_the_table_does_and_no_note_is_told_twice(sweep, capsys):
    display = live.display(holds_notes=True)
    document = sweep("micros=500", on_progress=display.update).to_json()
    display.update(Progress("", note="Only progress tells of --this."))
    display.close(document["notes"])
    progress = capsys.readouterr().err
    assert re.findall(r"#(\d) (\S+):.*\((.*) done", progress) == [
        ("0", "default", "1 of 2"),
        ("1", "micros=500", "2 of 2"),
    ]
    everything = " ".join((progress + printed(document, capsys)).split())
    openings = [note.partition(". ")[0] for note in (*document["notes"], "Only progress")]
    assert {everything.count(opening) for opening in openings} == {1}


def test_a_gate_that_zeros_would_pass_is_a_warning_beside_the_verdict(sweep):
    (warning,) = sweep("inert=off", metric="l2", threshold=500).summary.of(Kind.WARNING)
    assert warning.text.startswith("An all-zero 'y' would pass")
    page = Path(routetune.write_report(output="r.html")).read_text()
    assert "Warning: An all-zero" in page.partition('"verdict doubtful"')[2].split("</section>")[0]
