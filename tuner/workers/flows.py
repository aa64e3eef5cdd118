"""Runs many chains of tasks side by side, each written as a plain generator."""

from collections.abc import Generator, Hashable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar, cast

from routetune.workers.tasks import Executor, Task, TaskFailure

T = TypeVar("T")
Flow: TypeAlias = Generator[Task[Any], Any, T]
"""Yields tasks. Each yield gives the task's value, or raises its TaskFailure."""


class OutOfTime(Exception):
    """The deadline passed. All workers have been ended."""


def step(task: Task[T]) -> Flow[T]:
    """The flow of one task."""
    return cast(T, (yield task))


def run_flows(
    executor: Executor, flows: Iterable[Flow[T]], deadline: float | None = None
) -> Iterator[T]:
    """Yield each flow's result as it ends."""
    waiting: dict[Hashable, list[Flow[T]]] = {}
    ready: list[tuple[Flow[T], Any]] = [(flow, None) for flow in flows]
    while True:
        for flow, result in ready:
            try:
                task = flow.throw(result) if isinstance(result, TaskFailure) else flow.send(result)
            except StopIteration as end:
                yield end.value
                continue
            if (key := task.shared_as or task) not in waiting:
                executor.submit(task)
            waiting.setdefault(key, []).append(flow)
        if not waiting:
            return
        finished = executor.wait(deadline)
        if not finished:
            executor.reset()
            raise OutOfTime
        ready = []
        for task, result in finished:
            ready += [(flow, result) for flow in waiting.pop(task.shared_as or task)]


def gather(
    executor: Executor, flows: Sequence[Flow[T]], deadline: float | None = None
) -> list[T | TaskFailure]:
    """Return each flow's result or failure, in order."""

    def numbered(index: int, flow: Flow[T]) -> Flow[tuple[int, T | TaskFailure]]:
        try:
            return index, (yield from flow)
        except TaskFailure as failure:
            return index, failure

    results = dict(run_flows(executor, (numbered(*pair) for pair in enumerate(flows)), deadline))
    return [results[index] for index in range(len(flows))]


def complete(executor: Executor, flow: Flow[T], deadline: float | None = None) -> T:
    """Return one flow's result, or raise its failure."""
    (result,) = run_flows(executor, [flow], deadline)
    return result
