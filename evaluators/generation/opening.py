"""Gives an open engine the loop that suits its back end."""

import numpy as np

from routetune.evaluators.backends.runner import Runner
from routetune.evaluators.generation.device_batch import DeviceBatch
from routetune.evaluators.generation.host_batch import Call, HostBatch
from routetune.evaluators.generation.scheduler import Scheduler
from routetune.evaluators.generation.static_batch import StaticBatch
from routetune.evaluators.model.specs import ModelInfo
from routetune.evaluators.model.steps import KEPT, Steps

# For an engine that takes any batch size, unless it was tuned for a larger one.
_USUAL_ROWS = 16


def open_loop(runner: Runner, info: ModelInfo) -> Scheduler:
    """Return the fastest loop that this decoder allows on this runner."""
    model = Steps.of(info)
    if form := runner.static_cache:
        takes_any_batch = form.capacity is None and model.has_open_batch
        rows = max(model.max_rows, _USUAL_ROWS if takes_any_batch else 1)
        return Scheduler(StaticBatch(runner.resident(), model, form, rows), model)
    if model.decoder.takes_padding and not runner.is_on_host:
        return Scheduler(DeviceBatch(runner.resident(), model), model)
    last_only = {KEPT: np.array(1)} if KEPT in runner.optional_inputs else {}
    rows = _USUAL_ROWS if runner.takes_any_shape and model.has_open_batch else 1
    return host_loop(lambda inputs, profile: runner.infer(last_only | inputs, profile), info, rows)


def host_loop(call: Call, info: ModelInfo, least_rows: int = 1) -> Scheduler:
    """Return a loop over any function that runs the decoder."""
    model = Steps.of(info)
    rows = max(model.max_rows, least_rows) if model.decoder.takes_padding else 1
    return Scheduler(HostBatch(call, model, rows), model)
