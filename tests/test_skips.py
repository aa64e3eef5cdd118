from pathlib import Path

import pytest

CASES = {
    "a module": "pytest.importorskip('absent')\ndef test(): pass",
    "a call": "def test(): pytest.importorskip('absent')",
    "a fixture": "@pytest.fixture\ndef f(): pytest.skip('absent')\ndef test(f): pass",
    "a mark": "@pytest.mark.skipif(True, reason='absent')\ndef test(): pass",
    "hardware is there": "@pytest.mark.hardware('a CPU', present=True)\n"
    "def test(): pytest.skip('absent')",
    "hardware lacks": "@pytest.mark.hardware('a TPU', present=False)\ndef test(): assert False",
}


@pytest.mark.parametrize("ci", ["", "true"])
@pytest.mark.parametrize("case", CASES)
def test_in_ci_only_missing_hardware_skips(pytester, monkeypatch, case, ci):
    monkeypatch.setenv("CI", ci)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    Path(pytester.path, "test_it.py").write_text(f"import pytest\n{CASES[case]}\n")
    ran = pytester.runpytest("-p", "support.skips", "-W", "ignore")
    fails = bool(ci) and case != "hardware lacks"
    assert ("skipped" not in ran.parseoutcomes()) == fails
    assert (ran.ret in (pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.INTERRUPTED)) == fails
    assert ("only missing hardware may skip" in str(ran.stdout)) == fails
