import signal
from unittest.mock import patch

import pytest
from hypothesis import HealthCheck, settings

from routetune.search.finals import LOOKS
from support import models, scripted
from support.forker import shared_forker

pytest_plugins = ["pytester", "support.skips"]

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_sessionstart():
    """A shell ignores SIGINT in a background job, and the tests' commands would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True, scope="session")
def one_forker():
    """Sweeps in this process share the second that it takes to import the ONNX libraries."""
    with shared_forker():
        yield


@pytest.fixture(autouse=True, scope="session")
def short_finals():
    """Two rounds tell scripted times apart, and with real times it seldom matters who wins."""
    with patch("routetune.search.finals.LOOKS", {2: 0.05}):
        yield


@pytest.fixture
def full_finals(monkeypatch):
    """From 6 to 48 rounds, as users get them."""
    monkeypatch.setattr("routetune.search.finals.LOOKS", LOOKS)


@pytest.fixture
def mlp(tmp_path):
    return models.save(models.mlp(), tmp_path / "mlp.onnx")


@pytest.fixture
def sweep(mlp, monkeypatch):
    """`routetune.sweep` on the scripted back end."""
    import routetune

    scripted.install(monkeypatch.setattr)
    return lambda routes, **options: routetune.sweep(mlp, routes, **{"jobs": 2} | options)
