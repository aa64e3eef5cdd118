import csv
import io
import re
from pathlib import Path

import pytest

import routetune
from routetune.api import wording
from routetune.evaluators import backends
from routetune.evaluators.backends import candidates
from support import hostile, models, scripted
from support.browser import misplaced, open_page
from support.cli import said, tune


@pytest.fixture
def swept(sweep):
    path = models.save(hostile.model(), Path(hostile.FILE))
    return routetune.sweep(path, "micros=[1000|500] × error=[0|50] + build_fault=refuse")


@pytest.mark.slow
def test_the_page_shows_the_evidence_offline_in_light_and_dark(swept):
    path, colours = routetune.write_report(output="report.html"), set()
    with open_page() as page:
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            page.goto(path.as_uri())
            colours.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        shown = page.inner_text("body")
        counts = [
            page.locator(what).count() for what in ("circle", ".gate", ".median", "script, img")
        ]
    assert (counts, len(colours), set(requests)) == ([4, 1, 2, 0], 2, {path.as_uri()})
    for part in ("2.00×", "95% interval", "the runtime said no", "<script>alert(2)", "<img src=x"):
        assert part in shown
    assert "default\t1.000\t0\t2.00× slower" in shown
    assert "--routes=micros=[1000|500]" in shown


@pytest.mark.slow
def test_nothing_is_cut_or_overlaps_on_a_phone_when_the_gain_is_small(sweep):
    sweep("micros=[1000|985] × error=[0|50]")
    path = routetune.write_report(output="report.html")
    with open_page() as page:
        page.goto(path.as_uri())
        for width in (390, 1100):
            page.set_viewport_size({"width": width, "height": 800})
            assert misplaced(page) == []
        shown = page.inner_text("body")
    assert re.search(r"Sweep \w+, \d{4}-\d\d-\d\d \d\d:\d\d UTC", shown)
    assert "Timed at\nx 4x32" in shown


def test_hostile_names_stay_text_in_csv_markdown_and_the_terminal(swept):
    tune("report", "-o", "r.csv")
    rows = list(csv.DictReader(io.StringIO(Path("r.csv").read_text())))
    assert [row["status"] for row in rows] == [trial.status for trial in swept.trials]
    assert rows[0]["model"].startswith("'=cmd")
    assert ";'=1+1" in rows[1]["result"]

    markdown = routetune.write_report(output="r.md").read_text()
    assert r"\<script\>" in markdown
    assert "<img" not in markdown.partition("## To repeat it")[0].replace(r"\<", "")
    shown = tune("show").stdout + tune("list").stdout
    assert "[red]\\x1b[2J" in shown
    assert not {"\x1b", "\x07"} & set(shown + markdown)


def test_with_no_winner_the_verdict_gives_the_next_step(sweep, monkeypatch):
    refused = sweep("inert=off", fixed="error=20", metric="rel", threshold=0.01)
    assert refused.summary.headline == "No engine is eligible."
    assert [advice.options for advice in refused.summary.advice][-1] == {"--threshold": "0.021"}
    monkeypatch.setattr(backends, "candidates", lambda *request: [scripted.BuildsNothing("cpu")])
    sweep("inert=off", backend="tensorrt-rtx")
    monkeypatch.setattr(backends, "candidates", candidates)
    assert "--backend onnxruntime" in said(routetune.show())


def test_a_profile_adds_the_winners_layers():
    model = models.mlp()
    model.graph.node[0].name = "<b>first"
    routetune.sweep(models.save(model, Path("m.onnx")), "fusion=all", device="cpu")
    assert "tune profile" in routetune.write_report(output="r.html").read_text()
    layers = routetune.profile().to_json()["winner"]["layers"]
    page = routetune.write_report(output="r.html").read_text()
    assert page.count('class="roofline"') == len(layers)
    assert "<b>" not in page
    figures = (wording.figure(layers[0][key]) for key in ("time_ms", "floor_ms", "gap_ms"))
    assert " | ".join(figures) in routetune.write_report(output="r.md").read_text()
