"""Runs many chains of orders side by side, each written as a plain generator."""

from collections.abc import Generator, Hashable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar, cast

from routetune.workers.executor import Executor, JobFailure, Order

T = TypeVar("T")
Flow: TypeAlias = Generator[Order[Any], Any, T]
"""Yields orders. Each yield gives the order's value, or raises its JobFailure."""


class OutOfTime(Exception):
    """The deadline passed. All workers have been ended."""


def step(order: Order[T]) -> Flow[T]:
    """The flow of one order."""
    return cast(T, (yield order))


def run_flows(
    executor: Executor, flows: Iterable[Flow[T]], deadline: float | None = None
) -> Iterator[T]:
    """Yield each flow's result as it ends."""
    waiting: dict[Hashable, list[Flow[T]]] = {}
    ready: list[tuple[Flow[T], Any]] = [(flow, None) for flow in flows]
    while True:
        for flow, result in ready:
            try:
                order = flow.throw(result) if isinstance(result, JobFailure) else flow.send(result)
            except StopIteration as end:
                yield end.value
                continue
            if (key := order.shared_as or order) not in waiting:
                executor.submit(order)
            waiting.setdefault(key, []).append(flow)
        if not waiting:
            return
        finished = executor.wait(deadline)
        if not finished:
            executor.reset()
            raise OutOfTime
        ready = []
        for order, result in finished:
            ready += [(flow, result) for flow in waiting.pop(order.shared_as or order)]


def gather(
    executor: Executor, flows: Sequence[Flow[T]], deadline: float | None = None
) -> list[T | JobFailure]:
    """Return each flow's result or failure, in order."""

    def numbered(index: int, flow: Flow[T]) -> Flow[tuple[int, T | JobFailure]]:
        try:
            return index, (yield from flow)
        except JobFailure as failure:
            return index, failure

    results = dict(run_flows(executor, (numbered(*pair) for pair in enumerate(flows)), deadline))
    return [results[index] for index in range(len(flows))]


def complete(executor: Executor, flow: Flow[T], deadline: float | None = None) -> T:
    """Return one flow's result, or raise its failure."""
    (result,) = run_flows(executor, [flow], deadline)
    return result
