"""Schedules requests over a paged cache. It knows pages by their numbers, and no device."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from routetune.evaluators.generation.block_manager import BlockManager, Content
from routetune.evaluators.generation.request import Request
from routetune.evaluators.generation.scheduler import Scheduler
from routetune.evaluators.model.paged_cache import PAGE_TOKENS
from routetune.evaluators.model.steps import Steps
from routetune.evaluators.model.tensors import Tensors

Wait = Callable[[], dict[Request, int]]


class Span(NamedTuple):
    """Some of a request's tokens. Its pages hold those before them, and have room for these."""

    request: Request
    start: int
    end: int
    pages: Sequence[int]

    @property
    def is_last(self) -> bool:
        """Whether it ends the tokens that are known, so that a new one follows."""
        return self.end >= len(self.request.tokens)


class PagedRunner(Protocol):
    """An engine, and the pages that it reads and writes."""

    max_rows: int
    chunk_tokens: int
    """How many tokens of prompts to compute in one step, which all answers wait for."""

    def start(self, spans: Sequence[Span]) -> Wait:
        """Write each span's tokens into its pages. The wait gives the next of each that `is_last`.

        Steps run in the order of their starts, so the pages of one may be given to the next.
        """

    def can_run_ahead(self) -> bool:
        """Whether a step may take the tokens that the last one chose, before they are read."""

    def write(self, pages: Sequence[int], cache: Tensors) -> None:
        """Fill pages from the model's own cache of one row."""

    def close(self) -> None:
        """Free the pages."""


class PagedScheduler(Scheduler):
    """Each step gives every answer a token, and computes a chunk of the prompts.

    When pages run out, the newest request gives its own up, and waits to be computed again. The
    pages must hold one full context, so the oldest always goes on.
    """

    def __init__(self, runner: PagedRunner, blocks: BlockManager, model: Steps) -> None:
        super().__init__(model, runner.max_rows)
        self.blocks = blocks
        self._runner = runner
        self._ahead: tuple[list[Span], Wait] | None = None
        """The step that the last advance left under way."""

    def adopt(self, request: Request, cache: Tensors) -> None:
        self._drop_finished()
        request.shares = False
        self.blocks.grow(request, request.cached)
        self._runner.write(self.blocks.tables[request], cache)
        self._running.append(request)

    def close(self) -> None:
        self._runner.close()

    def _advance(self) -> None:
        self._drop_finished()
        if self._ahead is None:
            self._admit()
            self._ahead = self._start(self._with_pages(self._counts()))
        spans, wait = self._ahead or ([], dict)
        # The device is kept busy with the next step while the host reads this one's tokens.
        self._ahead = self._start(self._following(spans))
        tokens = wait()
        for request, start, end, _ in spans:
            if request in self.blocks.tables:
                request.cached = end
                if end // PAGE_TOKENS > start // PAGE_TOKENS:
                    self.blocks.publish(request, start)
                if request in tokens and not request.is_finished:
                    request.append(tokens[request])
        self._drop_finished()

    def _start(self, spans: list[Span]) -> tuple[list[Span], Wait] | None:
        return (spans, self._runner.start(spans)) if spans else None

    def _following(self, spans: list[Span]) -> list[Span]:
        """The step after this one, if it is only a token for each answer and there are pages."""
        if (self._waiting and len(self._running) < self.max_rows) or not spans:
            return []
        answers = [each for each in spans if each.is_last and not each.request.is_finished]
        if len(answers) < len(self._running) or not self._runner.can_run_ahead():
            return []
        going = [each for each in answers if each.end + 1 < each.request.length]
        full = [each for each in going if each.end % PAGE_TOKENS == 0]
        if len(full) > self.blocks.available:
            return []
        for span in full:
            self.blocks.grow(span.request, span.end + 1)
        return [Span(request, end, end + 1, pages) for request, _, end, pages in going]

    def _drop_finished(self) -> None:
        for request in [each for each in self._running if each.is_finished]:
            self._running.remove(request)
            self.blocks.release(request)

    def _admit(self) -> None:
        """In their order, while there are pages for all the tokens that are known."""
        promised = sum(self.blocks.lacking(each, len(each.tokens)) for each in self._running)
        while self._waiting and len(self._running) < self.max_rows:
            request = self._waiting[0]
            if not request.is_finished:
                self._reuse(request)
                promised += self.blocks.lacking(request, len(request.tokens))
                if promised > self.blocks.available:
                    self._unload(request)
                    return
                request.has_begun = True
                self._running.append(request)
            self._waiting.popleft()

    def _counts(self) -> dict[Request, int]:
        """How many tokens each request computes in this step.

        The oldest prompt has half the chunk, so that it ends. The shortest have the rest, so that
        they do not wait for a long one.
        """
        for request in self._running:
            self._reuse(request)
        left = {each: len(each.tokens) - each.cached for each in self._running}
        counts = {each: 1 for each in left if left[each] == 1}
        prompts = self._without_repeats([each for each in left if each not in counts])
        room = self._runner.chunk_tokens
        turns = [(each, room // 2) for each in prompts[:1]]
        turns += [(each, room) for each in sorted(prompts, key=left.__getitem__)]
        for request, most in turns:
            count = min(left[request], most, room)
            if count < left[request]:  # It stops where a page does, to find the next one cached.
                count -= count % PAGE_TOKENS
            counts[request] = counts.get(request, 0) + count
            left[request] -= count
            room -= count
        return counts

    def _without_repeats(self, prompts: Sequence[Request]) -> list[Request]:
        """A prompt waits while an older one computes its next page."""
        first: dict[Content | Request, Request] = {}
        for request in prompts:
            first.setdefault(self.blocks.next_content(request) or request, request)
        return list(first.values())

    def _with_pages(self, counts: dict[Request, int]) -> list[Span]:
        spans = []
        for request in filter(counts.get, list(self._running)):
            end = request.cached + counts[request]
            while request in self._running and self._is_short(request, end):
                self._unload(newest := self._running.pop())
                self._waiting.appendleft(newest)
            if request in self._running:
                self.blocks.grow(request, end)
                spans.append(Span(request, request.cached, end, self.blocks.tables[request]))
        return spans

    def _is_short(self, request: Request, tokens: int) -> bool:
        return self.blocks.lacking(request, tokens) > self.blocks.available

    def _reuse(self, request: Request) -> None:
        before = request.cached
        self.blocks.reuse(request)
        if len(request.tokens) == request.prompt_tokens:
            request.reused += request.cached - before

    def _unload(self, request: Request) -> None:
        self.blocks.release(request)
        request.cached = 0
        if len(request.tokens) == request.prompt_tokens:
            request.reused = 0

    def _abandon(self, failure: BaseException) -> None:
        for request in self._running:
            self.blocks.release(request)
        self._ahead = None
        super()._abandon(failure)
