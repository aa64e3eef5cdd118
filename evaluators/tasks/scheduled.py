"""What the tasks that generate tokens share: one scheduler for all their callers."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from routetune.evaluators.data.raw.tokenizing import Tokenizer
from routetune.evaluators.errors import ModelError
from routetune.evaluators.generation.request import Request
from routetune.evaluators.generation.scheduler import Scheduler
from routetune.evaluators.generation.sharing import SharedScheduler
from routetune.evaluators.tasks.base import Task


class ScheduledTask(Task):
    """A task that answers a token at a time."""

    _shared: SharedScheduler | None

    def open_scheduler(self) -> Scheduler:
        """Make the scheduler, with the caches that suit the program."""
        raise NotImplementedError

    def warming_batches(self) -> list[list[Request]]:
        """Between them, they have each shape that a GPU compiles kernels for."""
        raise NotImplementedError

    def warm_shapes(self) -> None:
        if all(runner.is_on_host for runner in self.program.values()):
            return
        with suppress(ModelError):  # Without one, it still takes token ids.
            _ = self.tokenizer
        for batch in self.warming_batches():
            self.finish(batch)

    @property
    def shared(self) -> SharedScheduler:
        """The scheduler, as threads share it. It is opened on first use."""
        if self._shared is None:  # Without a turn, which another caller holds during each step.
            with self.turn():
                self._shared = self._shared or SharedScheduler(
                    self.open_scheduler(), lambda: self.turn()
                )
        return self._shared

    @cached_property
    def tokenizer(self) -> Tokenizer:
        """The model's own, which neither cuts nor adds to a text."""
        return Tokenizer(self.folder)

    def finish(self, requests: Sequence[Request]) -> None:
        """Run these requests to their end."""
        with self.shared.running(requests):
            self.shared.advance_until(lambda: all(each.is_finished for each in requests))
        for request in requests:
            request.raise_if_failed()

    def forget_callers(self) -> None:
        """A forked child opens a scheduler of its own: its parent's may be within a step."""
        super().forget_callers()
        self._shared = None

    def close(self) -> None:
        if self._shared:
            self._shared.scheduler.close()
            self._shared = None
        super().close()
