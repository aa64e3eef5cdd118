"""Lets many sweeps in one process start their workers from one forker."""

from contextlib import contextmanager
from functools import cache
from unittest.mock import patch

from routetune.workers.forker import Forker


class _Lasting(Forker):
    def close(self):
        """It ends with the process."""


@contextmanager
def shared_forker():
    with patch("routetune.workers.pool.Forker", cache(_Lasting)):
        yield
