"""Lets many sweeps in one process start their workers from one forker."""

import gc
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from pkgutil import walk_packages
from unittest.mock import patch

from routetune.workers.forker import Forker

# Each sweep's workers would import these as they go, which is half the cost of a tiny sweep.
_PACKAGES = ("data", "gate", "passes", "tasks")
_MODULES = ("numpy.ma", "numpy.random", "routetune.evaluators.backends.ort.cpu_runner")


@cache
def _preload():
    for name in _MODULES:
        import_module(name)
    for name in _PACKAGES:
        package = import_module(f"routetune.evaluators.{name}")
        for module in walk_packages(package.__path__, f"{package.__name__}."):
            import_module(module.name)
    gc.freeze()  # Or each worker copies every page that its collector scans.
    return True


class _TrueOncePreloaded:
    """It is unpickled in the forker."""

    def __reduce__(self):
        return _preload, ()


class _Lasting(Forker):
    def fork(self, connection, *, reads_models):
        return super().fork(connection, reads_models=_TrueOncePreloaded())

    def close(self):
        """It ends with the process."""


@contextmanager
def shared_forker():
    with patch("routetune.workers.pool.Forker", cache(_Lasting)):
        yield
