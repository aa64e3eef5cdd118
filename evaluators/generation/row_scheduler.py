"""Schedules requests over a cache with a row for each."""

from collections.abc import Callable

from routetune.evaluators.generation.batch import Batch
from routetune.evaluators.generation.request import Request
from routetune.evaluators.generation.scheduler import Scheduler
from routetune.evaluators.model.steps import Steps
from routetune.evaluators.model.tensors import Tensors


class RowScheduler(Scheduler):
    """A step prefills waiting requests if there is room, or else gives each running one a token."""

    def __init__(self, batch: Batch, model: Steps, *, in_lockstep: bool = False) -> None:
        """`in_lockstep`, no request joins once a step was made, until all that run have ended."""
        super().__init__(model, batch.max_rows)
        self._batch = batch
        self._in_lockstep = in_lockstep
        self._step: Callable[[], list[int]] | None = None
        """The step that is under way, for all the running requests."""

    def adopt(self, request: Request, cache: Tensors) -> None:
        assert self._step is None
        self._batch.adopt(request, cache)
        self._running.append(request)

    def close(self) -> None:
        self._batch.close()

    def _advance(self) -> None:
        if self._step is None:
            self._running = [each for each in self._running if not each.is_finished]
            if self._can_admit():
                self._admit()
                return
            if not self._running:
                return
            self._step = self._start_step()
        wait = self._step
        positions = [each.cached for each in self._running]
        # The device is kept busy with the next step while the host reads this one's tokens.
        self._step = self._start_step() if self._can_run_ahead() else None
        for request, position, token in zip(self._running, positions, wait(), strict=True):
            if position == len(request.tokens) and not request.is_finished:
                request.append(token)

    def _can_admit(self) -> bool:
        if self._in_lockstep and self._running and self._running[0].cached > 1:
            return False
        return bool(self._waiting) and len(self._running) < self.max_rows

    def _admit(self) -> None:
        room = min(len(self._waiting), self.max_rows - len(self._running))
        count = self._batch.prefill_count([len(self._waiting[n].tokens) for n in range(room)])
        taken = [self._waiting.popleft() for _ in range(count)]
        requests = [each for each in taken if not each.is_finished]
        if not requests:
            return
        self._running += requests
        for request in requests:
            request.has_begun = True
            # What an engine cannot take as a prompt, it is fed step by step.
            request.cached = min(len(request.tokens), self.model.longest_prompt)
        for request, logits in zip(requests, self._batch.prefill(requests), strict=True):
            if request.cached == len(request.tokens):
                request.append(request.choose(logits))

    def _start_step(self) -> Callable[[], list[int]]:
        wait = self._batch.start_step(self._running)
        for request in self._running:
            request.cached += 1
        return wait

    def _can_run_ahead(self) -> bool:
        all_go_on = all(
            not each.is_finished and len(each.tokens) == each.cached < each.length - 1
            for each in self._running
        )
        return all_go_on and not self._can_admit() and self._batch.can_run_ahead(self._running)

    def _abandon(self, failure: BaseException) -> None:
        super()._abandon(failure)
        self._step = None
