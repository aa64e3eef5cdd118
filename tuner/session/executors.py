"""Opens the executor that a sweep's settings ask for."""

import importlib.util
import os

from routetune.configs.errors import ConfigError
from routetune.configs.settings import Settings
from routetune.workers.executor import Executor
from routetune.workers.pool import LocalPool

# Enough to read the model while the back ends are probed. A sweep then sets its own number.
SURVEY_WORKERS = 4


def executor_for(settings: Settings) -> Executor:
    """A pool on this machine or, with `--ray`, on a cluster."""
    if settings.ray is None:
        return LocalPool(SURVEY_WORKERS)
    if importlib.util.find_spec("ray") is None:
        raise ConfigError("--ray needs Ray. In routetune's folder, run pip install '.[ray]'.")
    # Ray reads these as it is imported. The second keeps a local cluster on loopback, on Linux too.
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if settings.ray == "local":
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    from routetune.workers.ray_pool import RayPool

    return RayPool(settings.ray, settings.device)
