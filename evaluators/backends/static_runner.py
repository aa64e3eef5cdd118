"""Gives an engine whose cache is updated in place the model's own inputs and outputs."""

from collections.abc import Mapping
from typing import Any

from routetune.evaluators.backends.resident import Resident
from routetune.evaluators.backends.results import Timing
from routetune.evaluators.backends.runner import Runner
from routetune.evaluators.model.static_cache import InPlaceCache
from routetune.evaluators.model.tensors import Tensors


class StaticCacheRunner(Runner):
    """A runner around such an engine's. Generation bypasses it, through `resident`."""

    static_cache: InPlaceCache

    def __init__(self, runner: Runner, static_cache: InPlaceCache) -> None:
        self.notes = runner.notes
        self.is_on_host = runner.is_on_host
        self.takes_any_shape = runner.takes_any_shape
        self.static_cache = static_cache
        self._runner = runner

    def infer(self, inputs: Mapping[str, Any], profile: int = 0) -> Tensors:
        """Make one of the model's calls. The cache is copied into the engine's, and back."""
        given = dict(inputs)
        outputs = self._runner.infer(self.static_cache.inputs(given), profile)
        return self.static_cache.outputs(outputs, given)

    def bind(self, inputs: Tensors, profile: int = 0) -> None:
        self._runner.bind(self.static_cache.inputs(inputs), profile)

    def time(self, calls: int) -> Timing:
        return self._runner.time(calls)

    def resident(self) -> Resident:
        return self._runner.resident()

    def close(self) -> None:
        self._runner.close()


def with_own_inputs(runner: Runner) -> Runner:
    """The runner itself, unless its engine has a static cache."""
    return StaticCacheRunner(runner, runner.static_cache) if runner.static_cache else runner
