"""A pytest plugin. Where `CI` is set, a test may skip only for hardware that the machine lacks.

Any other skip fails, so that a missing package or program cannot turn tests off in silence.
"""

import os

import pytest

from routetune.evaluators.backends.probing import has_driver


def unless_on_the_gpu(backend):
    """ONNX Runtime has a CUDA provider only in its GPU package."""
    import onnxruntime

    providers = onnxruntime.get_available_providers()
    if backend == "onnxruntime" and "CUDAExecutionProvider" not in providers:
        pytest.skip("it needs onnxruntime-gpu")


def _lacking_hardware(item):
    if item.get_closest_marker("gpu") and not has_driver():
        return "an NVIDIA GPU"
    marks = item.iter_markers("hardware")
    return next((mark.args[0] for mark in marks if not mark.kwargs["present"]), None)


def _fail_if_skipped(report):
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"{report.longrepr[2]}. In CI, only missing hardware may skip a test."
    return report


def pytest_runtest_setup(item):
    if lacking := _lacking_hardware(item):
        pytest.skip(f"it needs {lacking}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    return report if _lacking_hardware(item) else _fail_if_skipped(report)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_if_skipped((yield))
