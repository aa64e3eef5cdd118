"""Gives an open program the scheduler, and the kind of cache, that suit it."""

import numpy as np

from routetune.evaluators.backends.runner import Runner
from routetune.evaluators.generation.batch import Batch
from routetune.evaluators.generation.device_batch import DeviceBatch
from routetune.evaluators.generation.encoder_decoder import EncoderDecoder
from routetune.evaluators.generation.host_batch import Call, HostBatch, prefill_by
from routetune.evaluators.generation.scheduler import Scheduler
from routetune.evaluators.generation.static_batch import StaticBatch
from routetune.evaluators.generation.unpadded_batch import UnpaddedBatch
from routetune.evaluators.model.steps import DECODE, KEPT, Steps
from routetune.evaluators.model.tensors import Tensors

# For an engine that takes any batch size, unless it was tuned for a larger one.
_USUAL_ROWS = 16


def for_decoder(runner: Runner, model: Steps) -> Scheduler:
    """The fastest scheduler that this decoder allows on this runner."""
    return Scheduler(_batch(runner, model), model)


def for_encoder_decoder(parts: EncoderDecoder) -> Scheduler:
    """Its decoder has no mask, so requests take turns."""
    runner, model = parts.stepper, parts.steps
    if _can_stay_on_device(runner, model):
        return Scheduler(UnpaddedBatch(parts.prefill, runner.resident(), model, 0), model)
    return Scheduler(HostBatch(parts.prefill, lambda x, _: runner.infer(x), model, 1), model)


def on_the_host(call: Call, model: Steps, rows: int) -> Scheduler:
    """A scheduler over any function that runs the decoder."""
    return Scheduler(HostBatch(prefill_by(call, model), call, model, rows), model)


def _batch(runner: Runner, model: Steps) -> Batch:
    takes_any_batch = runner.takes_any_shape and model.has_open_batch
    rows = max(model.max_rows, _USUAL_ROWS if takes_any_batch else 1)
    if form := runner.static_cache:
        return StaticBatch(
            runner.resident(), model, form, model.max_rows if form.capacity else rows
        )
    if model.decoder.takes_padding and not runner.is_on_host:
        return DeviceBatch(runner.resident(), model)
    last_only = {KEPT: np.array(1)} if KEPT in runner.optional_inputs else {}

    def call(inputs: Tensors, profile: int) -> Tensors:
        return runner.infer(last_only | inputs, profile)

    if _can_stay_on_device(runner, model):
        return UnpaddedBatch(prefill_by(call, model), runner.resident(), model, DECODE)
    return HostBatch(
        prefill_by(call, model), call, model, rows if model.decoder.takes_padding else 1
    )


def _can_stay_on_device(runner: Runner, model: Steps) -> bool:
    """Room for the logits is set aside before a call, so their number must be known."""
    return not runner.is_on_host and model.min_rows == 1 and model.decoder.vocabulary > 0
