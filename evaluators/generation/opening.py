"""Gives an open program the scheduler, and the kind of cache, that suit it."""

from typing import TYPE_CHECKING, cast

import numpy as np

from routetune.evaluators.backends.resident import HostResident
from routetune.evaluators.backends.runner import Runner
from routetune.evaluators.generation.batch import Batch
from routetune.evaluators.generation.block_manager import BlockManager
from routetune.evaluators.generation.device_batch import DeviceBatch
from routetune.evaluators.generation.device_pages import DevicePages
from routetune.evaluators.generation.encoder_decoder import EncoderDecoder
from routetune.evaluators.generation.host_batch import Call, HostBatch, prefill_by
from routetune.evaluators.generation.host_pages import HostPages
from routetune.evaluators.generation.lockstep_batch import LockstepBatch
from routetune.evaluators.generation.paged_scheduler import PagedScheduler
from routetune.evaluators.generation.row_scheduler import RowScheduler
from routetune.evaluators.generation.scheduler import Scheduler
from routetune.evaluators.generation.static_batch import StaticBatch
from routetune.evaluators.generation.unpadded_batch import UnpaddedBatch
from routetune.evaluators.model.paged_cache import PAGE_TOKENS, PagedCache, pages_for
from routetune.evaluators.model.shape_checks import memory_bytes
from routetune.evaluators.model.static_cache import StaticCache
from routetune.evaluators.model.steps import DECODE, KEPT, Steps
from routetune.evaluators.model.tensors import Tensors

if TYPE_CHECKING:
    from routetune.evaluators.backends.paged.runner import DecoderRunner

# For an engine that takes any batch size, unless it was tuned for a larger one.
_USUAL_ROWS = 16
_PAGED_ROWS = 32  # More rows gain a CPU little, and slow each answer.
_MEMORY_SHARE = 1 / 4
_IDLE_BYTES = 512 << 20
# A step reads 8-bit weights once, and a page about twice.
_WEIGHT_BYTES_OF_A_READ = 8
_GPU_SHARE = 3 / 4  # Of the memory that is free as the engine opens.
_SLAB_BYTES = 128 << 20  # Allocating one takes about 0.2 ms, whatever its size.


def for_decoder(runner: Runner, model: Steps, size_bytes: int = 0) -> Scheduler:
    """The fastest scheduler that this decoder, with weights of this size, allows on this runner."""
    if runner.has_pages:
        return _paged_on_a_gpu(cast("DecoderRunner", runner), model)
    form = runner.static_cache
    has_capacity = isinstance(form, StaticCache) and form.capacity
    if runner.is_on_host and runner.takes_any_shape and not has_capacity:
        model = model.with_context(min(model.decoder.own_context, _tokens_in_memory(model)))
    if isinstance(form, PagedCache):
        return _paged(runner, model, form, size_bytes)
    return RowScheduler(_batch(runner, model), model)


def for_encoder_decoder(parts: EncoderDecoder) -> Scheduler:
    """Its decoder has no mask, so requests that begin together share a batch."""
    runner, model = parts.stepper, parts.steps
    batch: Batch
    if _can_stay_on_device(runner, model):
        batch = UnpaddedBatch(parts.prefill, runner.resident(), model, 0, parts.max_rows)
    else:
        batch = LockstepBatch(parts.prefill, runner.infer, model, parts.max_rows)
    return RowScheduler(batch, model, in_lockstep=True)


def on_the_host(call: Call, model: Steps, rows: int) -> Scheduler:
    """A scheduler over any function that runs the decoder."""
    return RowScheduler(HostBatch(prefill_by(call, model), call, model, rows), model)


def _tokens_in_memory(model: Steps) -> int:
    return int(_MEMORY_SHARE * memory_bytes() / model.token_bytes)


def _paged(runner: Runner, model: Steps, form: PagedCache, size_bytes: int) -> Scheduler:
    rows, context = max(model.max_rows, _PAGED_ROWS), pages_for(model.max_context)
    idle = max(context, _IDLE_BYTES // form.page_bytes)
    tuned = model.max_rows * pages_for(model.tuned_prompt + model.decoder.new_tokens)
    fitting = _tokens_in_memory(model) // PAGE_TOKENS
    pages = max(context, tuned, min(2 * rows * context, fitting))
    host = HostPages(
        cast("HostResident", runner.resident()),
        model,
        form,
        pages=pages,
        max_rows=rows,
        pages_of_a_call=max(rows, size_bytes // _WEIGHT_BYTES_OF_A_READ // form.page_bytes),
    )
    return PagedScheduler(host, BlockManager(pages, idle), model)


def _paged_on_a_gpu(runner: "DecoderRunner", model: Steps) -> Scheduler:
    page_bytes = runner.form.page_bytes
    fitting = int(_GPU_SHARE * runner.free_bytes / page_bytes)
    model = model.with_context(min(runner.form.context, fitting * PAGE_TOKENS))
    context = pages_for(model.max_context)
    pages = max(context, min(fitting, (runner.max_rows + 1) * context))
    slab = min(pages, max(1, _SLAB_BYTES // page_bytes))
    idle = max(context, _IDLE_BYTES // page_bytes)
    return PagedScheduler(DevicePages(runner, slab), BlockManager(pages, idle), model)


def _batch(runner: Runner, model: Steps) -> Batch:
    # On a CPU, a static cache has no capacity. `infer` then hides it.
    if isinstance(form := runner.static_cache, StaticCache) and form.capacity:
        return StaticBatch(runner.resident(), model, form)
    if model.decoder.takes_padding and not runner.is_on_host:
        return DeviceBatch(runner.resident(), model)
    last_only = {KEPT: np.array(1)} if KEPT in runner.optional_inputs else {}

    def call(inputs: Tensors, profile: int) -> Tensors:
        return runner.infer(last_only | inputs, profile)

    if _can_stay_on_device(runner, model):
        return UnpaddedBatch(prefill_by(call, model), runner.resident(), model, DECODE)
    takes_any_batch = runner.takes_any_shape and model.has_open_batch
    rows = max(model.max_rows, _USUAL_ROWS if takes_any_batch else 1)
    return HostBatch(
        prefill_by(call, model), call, model, rows if model.decoder.takes_padding else 1
    )


def _can_stay_on_device(runner: Runner, model: Steps) -> bool:
    """Room for the logits is set aside before a call, so their number must be known."""
    return not runner.is_on_host and model.min_rows == 1 and model.decoder.vocabulary > 0
