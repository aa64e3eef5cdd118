import json
from pathlib import Path

from routetune.api.self_test import self_test
from support import scripted
from support.cli import refusal


def results(document):
    return {each["check"]: each["result"] for each in document["self_test"]["checks"]}


def test_it_passes_on_a_real_back_end_and_leaves_only_its_report():
    document = self_test("report.json", "onnxruntime", "cpu")
    passed = [name for name, result in results(document).items() if result == "passed"]
    assert passed == ["builds", "the gate", "profiles", "layer times", "export"]
    assert document["self_test"]["passed"]
    assert [path.name for path in Path().iterdir()] == ["report.json"]
    assert "onnx" in json.loads(Path("report.json").read_text())["packages"]


def test_a_failure_is_reported_with_its_cause(monkeypatch):
    broken = [scripted.BuildsNothing("cpu")]
    monkeypatch.setattr("routetune.evaluators.backends.candidates", lambda *request: broken)
    document = self_test("report.json", None, None)
    assert not document["self_test"]["passed"]
    assert results(document)["builds"] == "failed"
    assert results(document)["export"] == "skipped"
    assert "it has no NonZero" in Path("report.json").read_text()


def test_its_flags_need_it():
    assert "Add --self-test" in refusal("doctor", "--backend", "onnxruntime")
