"""Over random ledgers, no two statements in one verdict disagree."""

import html
import math
import re
from collections import Counter

import pytest

from routetune.api.result import SweepResult
from routetune.api.summary.model import Kind
from routetune.cli import sweep_view
from routetune.report import forms, markup
from routetune.report.evidence import Evidence
from routetune.storage.folder import WorkFolder
from support.ledgers import random_sweep

SEEDS = 120


def times_as_long(row, winner, stage, summary):
    ratio = getattr(row, stage) / getattr(winner, stage)
    return 1 / ratio if summary.unit.endswith("/s") else ratio


def check_the_finals(summary, record):
    """Every ratio that is stated is that of the two times in the table."""
    lags = {
        row.id: times_as_long(row, summary.winner, "final", summary)
        for row in summary.rows
        if row.final
    }
    for row in (row for row in summary.rows if row.final and row.kind == "eligible"):
        if row.result.endswith("slower"):
            assert row.result == f"{lags[row.id]:.2f}× slower"
            assert lags[row.id] >= 1.01
        elif row.result == "less accurate":
            assert row.loss > summary.winner.loss and lags[row.id] > 1 / 1.0201
        else:
            assert row.result == "no clear difference"
            assert not (row.id == 0 and summary.speedup)
    tied = [lags[row.id] for row in summary.rows if row.result == "no clear difference"]
    is_excused = any("too noisy" in each.text for each in summary.statements)
    assert is_excused == (min(tied, default=1) <= 1 / 1.05)
    stated = [each.text for each in summary.of(Kind.SPEED) if "default route's speed" in each.text]
    assert bool(stated) == (0 in lags and summary.winner.id != 0)
    assert all(text.startswith(f"{lags[0]:.2f}× ") for text in stated)
    if summary.speedup:
        assert 1 < summary.speedup.low <= summary.speedup.estimate == pytest.approx(lags[0])
    for finalist in record.finals.finalists:
        medians = [each.median_ms for each in finalist.rounds]
        assert min(medians) <= finalist.speed.median_ms <= max(medians)
    return lags


def check_the_steps(document, lags):
    """They multiply to the speed-up, and each is the ratio of its two rows."""
    steps = document["steps"]
    if document["speedup"] and steps:
        assert math.prod(step["speedup"] for step in steps) == pytest.approx(lags[0])
    for step in (step for step in steps if step["trials"]):
        before, after = step["trials"]
        assert step["speedup"] == pytest.approx(lags[before] / lags[after])
    if gains := document["thread_gains"]:
        assert steps[-1]["route"] == {"threads": "1"}
        assert steps[-1]["speedup"] == pytest.approx(gains["from_threads"]["estimate"])


def check_the_screening(summary, trials, may_be_left_out):
    """Times are shown as measured, and what screened faster than the winner has met it."""
    for row in (row for row in summary.rows if row.screened):
        speed = trials[row.id].speed
        assert row.screened in (speed.median_ms, speed.p99_ms, speed.throughput_qps)
        if row.kind == "eligible" and not row.final:
            lag = times_as_long(row, summary.winner, "screened", summary)
            least = {"slower in screening": 1.01, "tied in screening": 1 / 1.01}.get(row.result)
            assert lag >= least if least else may_be_left_out


def check_the_counts(summary):
    """Each route is told of once, and so is the advice on samples."""
    counts = (re.match(r"(\d+) route|#", each.text)[1] or 1 for each in summary.of(Kind.LOSERS))
    in_the_table = sum(
        row.kind in ("winner", "eligible") and bool(row.final) for row in summary.rows
    )
    assert sum(map(int, counts)) + in_the_table == len(summary.rows)
    said = [each.text for each in summary.statements]
    assert len(set(said)) == len(said)
    assert " ".join(said).count("--inputs") == any(row.screened for row in summary.rows)
    assert ("export" in [advice.verb for advice in summary.advice]) == bool(summary.winner)
    for text in (text for text in said if "with copies" in text):
        alone, _, with_copies = map(float, re.findall(r"([\d.]+) ms", text))
        assert with_copies >= alone


def check_every_form(result, document, capsys, *, in_reports):
    summary, forms_shown = result.summary, []
    for view in (sweep_view.sweep, sweep_view.whole_sweep):
        view(document, lambda *words: " ".join(["tune", *words]))
        lines = capsys.readouterr().out.splitlines()
        assert max(len(line) for line in lines if not line.startswith("Logs: ")) <= 80
        forms_shown.append(" ".join(" ".join(lines).split()))
    if in_reports:
        evidence = Evidence(summary, document, "", (), {}, [], None)
        forms_shown.append(html.unescape(markup.report(evidence)))
        forms_shown.append(forms.markdown(evidence).replace("\\", ""))
    said = [each.text for each in summary.of(Kind.SPEED, Kind.WARNING, Kind.NOTE)]
    for shown in forms_shown:
        assert [text for text in (summary.headline, *said) if text not in shown] == []


def test_no_two_statements_in_one_verdict_disagree(sweep, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    folder, seen = WorkFolder.at(".tune"), Counter()
    swept = sweep("inert=off")
    monkeypatch.setattr("routetune.search.finals.LOOKS", {6: 0.02, 12: 0.03})
    with folder.ledger() as ledger:
        real = ledger.sweep(swept.id)
    for seed in range(SEEDS):
        record, trials, is_late = random_sweep(real, seed)
        result = SweepResult(record, trials, folder, False)
        summary, document = result.summary, result.to_json()
        if summary.winner:
            check_the_steps(document, check_the_finals(summary, record))
        check_the_screening(summary, trials, is_late or record.finals.was_busy)
        check_the_counts(summary)
        check_every_form(result, document, capsys, in_reports=seed % 4 == 0)
        seen.update([result.verdict, *(row.result.split("× ")[-1] for row in summary.rows)])
    verdicts = {"faster", "default_stands", "default_ineligible", "none_eligible"}
    results = {"slower", "no clear difference", "less accurate", "not in the finals", "crashed"}
    assert verdicts | results <= set(seen)
