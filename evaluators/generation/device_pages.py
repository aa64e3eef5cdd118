"""Runs a decoder that `paged_decoder` made, with its pages in a GPU's memory."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING

from routetune.evaluators.backends.paged.pool import Pool
from routetune.evaluators.backends.paged.step_inputs import Row
from routetune.evaluators.backends.resident import DeviceTensor, Launch
from routetune.evaluators.generation.choosing import DeviceSampler, chooses_on_device
from routetune.evaluators.generation.paged_scheduler import Span, Wait
from routetune.evaluators.generation.request import Request
from routetune.evaluators.model.tensors import Array, Tensors

if TYPE_CHECKING:
    from routetune.evaluators.backends.paged.runner import DecoderRunner


class DevicePages:
    """A `PagedRunner`. A step is one replay for all its spans, and then the choice of tokens."""

    def __init__(self, runner: "DecoderRunner", slab_pages: int) -> None:
        self.max_rows = rows = runner.max_rows
        self.chunk_tokens = runner.max_tokens - rows
        self._runner, self._memory = runner, runner.memory
        with ExitStack() as self._held:
            self._pool = Pool(runner.memory, runner.form, slab_pages)
            self._held.callback(self._pool.close)
            self._sampler = DeviceSampler(runner.memory, runner.form.vocabulary, rows)
            self._held.callback(self._sampler.close)
            self._choosers = {count: self._chooser(count) for count in runner.row_counts}
            runner.loaded.save_kernels()
            self._held = self._held.pop_all()
        self._rows: dict[Request, int] = {}
        """Of the tokens that the device chose in the last step."""
        self._host_picks = False

    def start(self, spans: Sequence[Span]) -> Wait:
        """Queue a step."""
        on_device: dict[Request, tuple[int, int]] = {}
        on_host: dict[Request, int] = {}
        for row, span in enumerate(spans):
            if span.is_last and chooses_on_device(span.request):
                on_device[span.request] = row, span.end
            elif span.is_last:
                on_host[span.request] = row
        is_greedy = not any(each.sampler for each in on_device)
        settings = None if is_greedy else self._sampler.settings(on_device, self.max_rows)
        self._runner.queue([self._row(span) for span in spans], self._pool, settings)
        next(each for count, each in self._choosers.items() if count >= len(spans))()
        self._rows = rows = {request: row for request, (row, _) in on_device.items()}
        self._host_picks = bool(on_host)
        read = self._memory.read(self._runner.chosen)

        def wait() -> dict[Request, int]:
            chosen = read().tolist()
            picked = {each: each.pick(self._logits(row)) for each, row in on_host.items()}
            return {each: chosen[row] for each, row in rows.items()} | picked

        return wait

    def can_run_ahead(self) -> bool:
        """Unless a sampler must see the last step's logits."""
        return not self._host_picks

    def write(self, pages: Sequence[int], cache: Tensors) -> None:
        """Fill pages from the model's own cache of one row."""
        self._pool.write(pages, {name: each[0] for name, each in cache.items()})

    def close(self) -> None:
        """Free the pages."""
        self._memory.stream().wait()
        self._held.close()

    def _row(self, span: Span) -> Row:
        request, start, end, pages = span
        return Row(request.tokens[start:end] or [-1 - self._rows[request]], start, pages)

    def _chooser(self, count: int) -> Launch:
        logits, chosen = self._runner.logits, self._runner.chosen
        launch = self._sampler.bind(
            replace(logits, shape=(count, logits.shape[1])),
            replace(self._runner.settings, shape=(count,)),
            replace(chosen, shape=(count,)),
        )
        return self._runner.recorded(launch, self._held)

    def _logits(self, row: int) -> Array:
        logits = self._runner.logits
        address = logits.address + row * logits.size_bytes // self.max_rows
        return self._memory.read(
            DeviceTensor(address, (self._runner.form.vocabulary,), logits.dtype)
        )()
