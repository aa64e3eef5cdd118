"""What an executor is, and what it is given."""

import functools
import inspect
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, ParamSpec, Protocol, Self, TypeVar

from routetune.storage.states import Failure, TrialState

T_co = TypeVar("T_co", covariant=True)
P = ParamSpec("P")


@dataclass(frozen=True)
class Job(Generic[T_co]):
    """A call for a worker to make, of a function that `job` decorates. It is pickled."""

    function: Any
    arguments: Mapping[str, Any]
    doing: str
    """For messages, as in "it crashed while building"."""
    reads_models: bool

    def run(self) -> T_co:
        result: T_co = self.function.__wrapped__(**self.arguments)
        return result


def job(
    doing: str, *, reads_models: bool = False
) -> Callable[[Callable[P, T_co]], Callable[P, Job[T_co]]]:
    """Make a call of the function give a Job, which runs the function in a worker.

    One that `reads_models` works on the user's model, and needs no device.
    """

    def decorate(function: Callable[P, T_co]) -> Callable[P, Job[T_co]]:
        @functools.wraps(function)  # Pickle then finds it under the function's name.
        def deferred(*arguments: P.args, **keywords: P.kwargs) -> Job[T_co]:
            by_name = inspect.signature(function).bind(*arguments, **keywords).arguments
            return Job(deferred, by_name, doing, reads_models)

        return deferred

    return decorate


@dataclass(frozen=True, eq=False)
class Order(Generic[T_co]):
    """A job, with where and for how long it may run."""

    job: Job[T_co]
    log: Path
    timeout_s: float
    affinity: Hashable | None = None
    """Orders with one affinity go to one worker, which may hold an open engine for them."""
    alone: bool = False
    """Whether nothing else may run meanwhile."""
    shared_as: Hashable | None = None
    """Flows that ask for the same thing at once share one run of it."""
    one_device: bool = False
    """Whether it must run on the same device as all others that say so."""


@dataclass(frozen=True)
class LockWait:
    """A worker's word that it has begun to wait for another sweep to free the GPU, or has ended."""

    has_ended: bool


class JobFailure(Exception):
    """A job failed, crashed or hung. For a trial this is a result."""

    def __init__(
        self, state: TrialState, reason: str, refused_operators: tuple[str, ...] = ()
    ) -> None:
        super().__init__(state, reason, refused_operators)
        self.failure = Failure(state, reason)
        self.refused_operators = refused_operators

    def __str__(self) -> str:
        return self.failure.reason


class WorkerBugError(Exception):
    """A fault of ours in a worker. The message holds its traceback."""


class DeviceLostError(Exception):
    """The device of the `one_device` orders is gone. Later ones go to another."""


class Executor(Protocol):
    """Runs orders in worker processes, on this machine or on a cluster."""

    @property
    def devices(self) -> int: ...

    @property
    def has_gpu(self) -> bool: ...

    def __enter__(self) -> Self: ...

    def __exit__(self, *exception: object) -> None: ...

    def resize(self, size: int) -> None:
        """Set how many workers each device has. Call this between orders."""

    @property
    def live_workers(self) -> int: ...

    def submit(self, order: Order[Any]) -> None: ...

    def wait(self, deadline: float | None = None) -> list[tuple[Order[Any], Any]]:
        """Return finished orders, each with its value or its JobFailure.

        Return nothing only once `time.monotonic()` passes `deadline`. Raise any other error that a
        job raised.
        """

    def release(self, affinity: Hashable) -> None:
        """Let any worker take the next order of this affinity."""

    def is_bound(self, affinity: Hashable) -> bool:
        """Whether one worker takes the orders of this affinity."""

    def reset(self) -> None:
        """End all workers and forget their orders, so that the next orders get fresh processes."""
