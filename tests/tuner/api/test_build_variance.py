import routetune
from support.cli import said
from support.kernel_timing import TimesKernels


def test_the_verdict_says_what_is_effect_and_what_is_build_variance(sweep, monkeypatch):
    backends = [TimesKernels("cpu")]
    monkeypatch.setattr("routetune.evaluators.backends.candidates", lambda *request: backends)
    sweep("micros=[1000|500] rebuild=[1..4]")
    document = routetune.show().to_json()
    winner = document["trials"][document["winner"]]
    assert winner["route"] == {"micros": "500", "rebuild": "3"}
    assert document["luck"]["credited"] == {"micros": "500"}
    assert 0.01 < document["luck"]["spread"] < 0.04
    assert [each["speedup"] is None for each in document["earned"]] == [False, True]
    verdict = said(routetune.show())
    assert "Earned by: micros=500 2.0" in verdict
    assert "then build variance 1.0" in verdict
    assert "other changes are not shown to do anything" in verdict
