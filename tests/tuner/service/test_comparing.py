"""A model is swept from the command line, retrained, swept from the page, and compared."""

from pathlib import Path

import numpy as np
import pytest

import routetune
from routetune.storage.folder import WorkFolder
from support import models
from support.browser import misplaced
from support.page import assert_in_page_words, choose, choose_folder, expect, refusal, started

pytestmark = pytest.mark.slow
ROWS = models.normal(200, 4)


def classifier(noise):
    weights = np.eye(4) + noise * models.normal(4, 4)
    return models.build("(float[n,4] x) => (float[n,4] logits)", "logits = MatMul(x, w)", w=weights)


def sweep_while_the_page_watches(page, served):
    seen = []

    def look(progress):
        if progress.finished and not seen:
            page.click("nav >> text=Sweeps")
            seen.append(page.locator("#sweeps tr", has_text=progress.sweep).inner_text())
            page.click("#sweeps a")
            page.locator("#activity").wait_for()
            seen.append(page.inner_text("#sweep"))

    model = models.save(classifier(0.05), Path("before.onnx"))
    options = {"inputs": "samples", "labels": "samples/labels.npy", "score": "accuracy", "jobs": 1}
    result = routetune.sweep(
        model, "fusion=all", workdir=served.folder, on_progress=look, **options
    )
    row, view = seen
    assert "running" in row
    assert "running from the command line" in view
    assert not any(word in view.lower() for word in ("resume", "cancel", "remove", "carr"))
    return result.id


def test_a_retrained_model_is_found_to_be_less_accurate(page, served, tmp_path):
    Path("samples").mkdir()
    np.savez("samples/rows.npz", x=ROWS)
    np.save("samples/labels.npy", ROWS.argmax(1))
    older = sweep_while_the_page_watches(page, served)
    page.locator("#engine").wait_for()
    assert_in_page_words(page.inner_text("#sweep"), served.folder, tmp_path)

    page.click("#again")
    expect(page.locator("#filled-in")).to_contain_text("cannot be taken over: Jobs.")
    expect(page.locator("[name=score]")).to_have_value("accuracy")
    choose(page, classifier(0.5), "after.onnx")
    np.save("few.npy", ROWS.argmax(1)[:50])
    expect(page.get_by_label("Use labels.npy again")).to_be_checked()
    page.set_input_files("[name=labels]", "few.npy")
    np.savez("rows.npz", x=ROWS)
    page.set_input_files("[name=inputs]", "rows.npz")
    assert refusal(page).startswith("“Labels”")
    expect(page.locator("[name=labels]")).to_be_focused()
    choose_folder(page, "inputs", "samples")
    expect(page.locator("summary", has_text="Score")).to_contain_text("Labels: labels.npy")
    newer = started(page)
    page.locator("#engine").wait_for()
    scores = [
        served.http.get(f"/v1/sweeps/{id}").json()["reference_score"] for id in (older, newer)
    ]
    assert scores[0] > 0.9 > 0.7 > scores[1]

    page.click("nav >> text=Sweeps")
    for word, sweep in (("AFTER", newer), ("before", older)):
        page.fill("#search", word)
        page.get_by_label(f"Choose {sweep}").check()
    expect(page.locator("#sweeps input:checked")).to_have_count(2)
    page.click("#compare-chosen")
    page.locator("#cancel-comparison").wait_for()
    assert "Cancel it first" in served.http.delete(f"/v1/sweeps/{older}").json()["detail"]
    expect(page.locator("#findings")).to_contain_text("less accurate")
    path = f"/v1/sweeps/{newer}/comparisons/{older}"
    found = served.http.get(path).json()["comparison"]
    assert [found[side]["score"] for side in ("against", "winner")] == scores
    assert any("accuracy" in each for each in found["regressions"])
    said = page.locator("#findings p").all_inner_texts()
    assert said[0] == found["summary"][0]["text"]
    assert "older" in " ".join(said)
    assert "Drop" not in page.inner_text("#comparison")
    assert_in_page_words(page.inner_text("#compare"), served.folder, tmp_path)
    page.set_viewport_size({"width": 390, "height": 800})
    assert misplaced(page) == []

    assert served.http.delete(f"/v1/sweeps/{older}").status_code == 200
    with WorkFolder(served.folder).ledger() as ledger:
        assert [ticket.key for ticket in ledger.tickets()] == [(newer, "")]
