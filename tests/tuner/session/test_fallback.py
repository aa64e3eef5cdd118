import pytest

import routetune
from routetune.evaluators import backends
from support.scripted import BuildsNothing, Scripted, builds


@pytest.fixture(autouse=True)
def two_backends(monkeypatch):
    ranked = [BuildsNothing("cpu"), Scripted("cpu")]

    def candidates(name="auto", *rest):
        return [backend for backend in ranked if name in ("auto", backend.name)]

    monkeypatch.setattr(backends, "candidates", candidates)


def test_auto_goes_on_to_the_next_back_end_and_says_so(mlp):
    result = routetune.sweep(mlp, "micros=500")
    assert (result.to_json()["backend"], result.verdict) == ("onnxruntime", "faster")
    said = (
        "tensorrt-rtx could run no route (it has no NonZero), so the sweep went on to onnxruntime"
    )
    assert result.notes[0].startswith(said)
    built = builds()
    assert routetune.resume().to_json() == result.to_json()
    assert builds() == built


def test_a_back_end_that_was_asked_for_is_kept(mlp):
    result = routetune.sweep(mlp, "micros=500", backend="tensorrt-rtx")
    assert (result.to_json()["backend"], result.verdict) == ("tensorrt-rtx", "none_eligible")
