"""Gives an open engine the loop that suits its back end."""

from collections.abc import Mapping
from typing import Any, Protocol, runtime_checkable

from routetune.evaluators.generation.device import DeviceTensor, Executor
from routetune.evaluators.generation.device_batch import DeviceBatch
from routetune.evaluators.generation.host_batch import Call, HostBatch
from routetune.evaluators.generation.loop import Loop
from routetune.evaluators.generation.static_batch import StaticBatch
from routetune.evaluators.model.specs import ModelInfo
from routetune.evaluators.model.static_cache import StaticCache
from routetune.evaluators.model.steps import Steps
from routetune.evaluators.model.tensors import Tensors

# For an engine that takes any batch size, unless it was tuned for a larger one.
_USUAL_ROWS = 16


@runtime_checkable
class TakesAnyShape(Protocol):
    """A runner whose engine is not bound to its profiles."""

    def call(self, inputs: Tensors, profile: int = 0) -> Tensors:
        """Make one call, at shapes that will not come again, with as few copies as it can."""


@runtime_checkable
class HasExecutor(Protocol):
    """A runner whose engine can run on tensors that stay on the device."""

    def executor(self) -> Executor:
        """Return a new one, which must be closed before the runner."""


@runtime_checkable
class HasStaticCache(HasExecutor, Protocol):
    """A runner that knows whether its engine updates its cache in place."""

    static_cache: StaticCache | None


@runtime_checkable
class Serves(Protocol):
    """A runner with a call for users, which skips what only the gate needs."""

    def borrow(self, name: str, array: Any) -> tuple[DeviceTensor, object]:
        """Return where another library's array lies on the device, and what keeps it there."""

    def serve(self, inputs: Mapping[str, Any], profile: int) -> dict[str, Any]:
        """Make one call. If any input is on the device, the outputs stay there."""


class Runs(Protocol):
    """Any runner."""

    def run(self, inputs: Tensors, profile: int = 0) -> Tensors:
        """Copy inputs in, make one call, and copy the outputs back."""


def open_loop(runner: Runs, info: ModelInfo) -> Loop:
    """Return the fastest loop that this decoder allows on this runner."""
    model = Steps.of(info)
    if isinstance(runner, HasStaticCache) and (form := runner.static_cache):
        takes_any_batch = form.capacity is None and model.has_open_batch
        rows = max(model.max_rows, _USUAL_ROWS if takes_any_batch else 1)
        return Loop(StaticBatch(runner.executor(), model, form, rows), model)
    if isinstance(runner, HasExecutor) and model.decoder.takes_padding:
        return Loop(DeviceBatch(runner.executor(), model), model)
    if isinstance(runner, TakesAnyShape):
        return host_loop(runner.call, info, _USUAL_ROWS if model.has_open_batch else 1)
    if isinstance(runner, Serves):
        return host_loop(runner.serve, info)
    return host_loop(runner.run, info)


def host_loop(call: Call, info: ModelInfo, least_rows: int = 1) -> Loop:
    """Return a loop over any function that runs the decoder."""
    model = Steps.of(info)
    rows = max(model.max_rows, least_rows) if model.decoder.takes_padding else 1
    return Loop(HostBatch(call, model, rows), model)
