"""Gives an engine whose cache is updated in place the model's own inputs and outputs."""

from collections.abc import Callable

from routetune.evaluators.backends.base import Runner
from routetune.evaluators.generation.device import Executor
from routetune.evaluators.model.static_cache import StaticCache
from routetune.evaluators.model.tensors import Tensors
from routetune.evaluators.results import Timing


class StaticCacheRunner:
    """A runner around such an engine's. Generation bypasses it, through the executor."""

    def __init__(
        self, runner: Runner, static_cache: StaticCache, executor: Callable[[], Executor]
    ) -> None:
        self.notes = runner.notes
        self.static_cache = static_cache
        self.executor = executor
        self._runner = runner

    def bind(self, inputs: Tensors, profile: int = 0) -> None:
        """Take the inputs to time."""
        self._runner.bind(self.static_cache.inputs(inputs), profile)

    def run(self, inputs: Tensors, profile: int = 0) -> Tensors:
        """Make one of the model's calls. The cache is copied into the engine's, and back."""
        outputs = self._runner.run(self.static_cache.inputs(inputs), profile)
        return self.static_cache.outputs(outputs, inputs)

    def time(self, calls: int) -> Timing:
        """Make at least this many calls."""
        return self._runner.time(calls)

    def close(self) -> None:
        """Close the engine."""
        self._runner.close()
