import signal

import pytest
from hypothesis import HealthCheck, settings

from routetune.evaluators.backends.probing import has_driver
from support import models, scripted
from support.forker import shared_forker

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


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_driver():
        pytest.skip("no NVIDIA GPU")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True, scope="session")
def one_forker():
    """Sweeps in this process share the second that it takes to import the ONNX libraries."""
    with shared_forker():
        yield


@pytest.fixture
def short_finals(monkeypatch):
    """For real sweeps in which it does not matter who wins. Noise can make them play 48 rounds."""
    monkeypatch.setattr("routetune.search.finals.LOOKS", {2: 0.05})


@pytest.fixture
def mlp(tmp_path):
    return models.save(models.mlp(), tmp_path / "mlp.onnx")


@pytest.fixture
def sweep(mlp, monkeypatch):
    """`routetune.sweep` on the scripted back end."""
    import routetune

    scripted.install(monkeypatch.setattr)
    return lambda routes, **options: routetune.sweep(mlp, routes, **{"jobs": 2} | options)
