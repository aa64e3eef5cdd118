"""The page, in Chromium, against a real server."""

import re

import numpy as np
import onnx
import pytest

from support import cases, hostile, models
from support.browser import misplaced, open_page
from support.page import assert_in_page_words, choose, expect, fill, refusal, sign_in, started
from support.server import Server

pytestmark = pytest.mark.slow

OPEN_INPUTS = models.build(
    "(float[batch,3,?] image, float[batch,h] side, int64[1] end) => (float[?,?,?] y, float[?,?] z)",
    "y = Slice(image, start, end, axis) z = Relu(side)",
    start=[0],
    axis=[1],
)


def test_submitting_watching_going_on_and_downloading_on_a_phone(tmp_path):
    with Server(tmp_path / "served") as server, open_page() as page:
        page.set_viewport_size({"width": 390, "height": 800})
        page.goto(f"{server.url}/#new")
        sign_in(page)
        choose(page, cases.custom_op())
        expect(page.locator("#form-error")).to_contain_text("needs a plugin")

        choose(page, cases.renamed(OPEN_INPUTS, z=hostile.TENSOR), hostile.FILE)
        expect(page.locator("#inputs")).to_contain_text("batch x 3 x ?")
        assert refusal(page).startswith("“image, axis 2” is open in this model")
        for label, sizes in {"h": "8,4,2", "image, axis 2": "2, 4, 8", "end, value": "2"}.items():
            page.get_by_label(label, exact=True).fill(sizes)
        assert refusal(page).startswith("“h” cannot be '8,4,2'")
        page.get_by_label("h", exact=True).fill("6")
        fill(page, routes="fusion=[all|basic]", device="cpu", max_trials="1", threshold="5")
        expect(page.locator("summary", has_text="Metric")).to_contain_text("Threshold: 5")
        assert refusal(page).startswith("“Threshold” 5 would pass nearly any")
        expect(page.locator("[name=threshold]")).to_be_focused()
        assert misplaced(page) == []
        fill(page, metric="l2", threshold="500")
        page.click("#submit")

        expect(page.locator("#verdict")).to_contain_text("only because no other route was tried")
        expect(page.locator("#verdict")).to_contain_text("Warning: An all-zero '</td><script>")
        expect(page.locator("#engine")).not_to_have_class("main")
        expect(page.locator(".facts")).to_contain_text("image 1x3x4, side 1x6, end = 2")
        expect(page.locator(".facts")).to_contain_text("image 1x3x2 to 1x3x8")
        assert "<img src=x" in page.inner_text("#title")
        assert_in_page_words(page.inner_text("#sweep"), tmp_path)
        assert page.locator("body script, img").count() == 0

        page.click("#go-on button")
        expect(page.locator("#verdict")).to_contain_text("has gone on since")
        page.click("#cancel")
        page.locator("#remove").wait_for()
        assert page.inner_text("#verdict strong").startswith("The default route stands")
        with page.expect_download():
            page.click("#bundle")

        page.click("#resume")
        expect(page.locator("#tally")).to_contain_text("of 2 routes done")
        expect(page.locator("#doing")).to_contain_text("round")
        expect(page.locator("#tally")).to_contain_text(re.compile("s left|longer than expected"))
        page.locator("#remove").wait_for()
        assert set(page.locator(".routes .route").all_inner_texts()) == {"default", "fusion=basic"}
        assert "threads=" in page.inner_text("#run-settings")
        assert misplaced(page) == []
        with page.expect_download() as download:
            page.click("#engine")
        assert onnx.load(download.value.path(), "protobuf").graph.output[1].name == hostile.TENSOR

        page.click("text=New sweep")
        choose(page, models.mlp("n"))
        expect(page.locator("#options")).to_be_visible()
        assert set(page.locator(".changed").all_inner_texts()) == {""}
        rows = {"x": models.normal(64, 32)}
        np.savez("in.npz", **rows)
        np.save("labels.npy", models.run(models.mlp("n"), rows)["y"].argmax(1))
        page.set_input_files("[name=inputs]", "in.npz")
        page.set_input_files("[name=labels]", "labels.npy")
        assert refusal(page).startswith("“Labels” is for a score")
        fill(page, score="accuracy")
        started(page)
        expect(page.locator(".facts")).to_contain_text("accuracy within 1%")
        page.click("#cancel")
        expect(page.locator("#verdict")).to_contain_text("was cancelled")


def test_many_sweeps_and_nothing_stale(tmp_path):
    with open_page() as page:
        with Server(tmp_path) as server:
            first, second = (server.submit(models.mlp(), name=n).json()["sweep"] for n in "ab")
            page.goto(f"{server.url}/#{first}")
            expect(page.locator("#sign-in")).to_contain_text(f"to open sweep {first}")
            sign_in(page, "wrong")
            expect(page.locator("#sign-in")).to_contain_text("not this server's token")
            sign_in(page)
            expect(page.locator("#engine")).to_be_visible()

            page.evaluate("location.hash = 'ffffffff'")
            expect(page.locator("#error")).to_contain_text("has no sweep ffffffff")
            expect(page.locator("#sweep")).to_be_hidden()

            page.click("nav >> text=Sweeps")
            rows = page.locator("#sweeps tr")
            expect(rows.first).to_contain_text("running")
            expect(rows.first).to_contain_text("default stands")
        expect(page.locator("#offline")).to_contain_text("cannot be reached")

        with Server(tmp_path, port=server.url.rpartition(":")[2], token="another") as server:
            expect(page.locator("#sign-in")).to_contain_text("token has changed")
            expect(page.locator("#offline")).to_be_hidden()
            sign_in(page, "another")
            page.select_option("#sort", "Model")
            expect(rows.locator("a")).to_have_text(["a", "b"])
            page.set_viewport_size({"width": 390, "height": 800})
            assert misplaced(page) == []
            for sweep in (first, second):
                page.get_by_label(f"Choose {sweep}").check()
            page.click("#compare-chosen")
            page.click("#cancel-comparison")
            expect(page.locator("#run-comparison")).to_have_text("Compare again")
            expect(page.locator(".differs th").first).to_have_text("Model")
            assert misplaced(page) == []

            page.go_back()
            page.fill("#search", second.upper())
            expect(rows.locator("a")).to_have_text(["b"])
            page.get_by_label(f"Choose {second}").check()
            page.click("#remove-chosen")
            page.click("#confirm-remove")
            expect(rows).to_have_count(0)
            assert [row["sweep"] for row in server.http.get("/v1/sweeps").json()["sweeps"]] == [
                first
            ]
