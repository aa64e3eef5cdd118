"""What a strategy is.

A strategy's search is a generator: it yields a batch of routes, is sent their outcomes in the same
order, and returns when it has no more to ask. It may ask for a route again, which costs nothing. It
must be a function of its space, seed and outcomes alone: a resumed sweep rebuilds its state by
running it against the ledger.
"""

from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import TypeAlias, TypeVar

from routetune.routes.route import Route
from routetune.routes.space import Space

_BATCH = 64
T = TypeVar("T")


@dataclass(frozen=True)
class Outcome:
    """What a strategy is told of a route that it asked for."""

    cost: float | None = None
    """Lower is better. None if the route was not timed."""
    eligible: bool = False
    inaccurate: bool = False
    """Whether it failed the gate, which a repair might change."""
    broke_in_running: bool = False
    """Whether its engine was built, and then failed, crashed or hung."""
    failure: str | None = None
    """What it failed of, in words that are equal for routes which fail alike."""
    loss: float | None = None
    """How far it is from the reference, if it was gated."""

    @property
    def rank(self) -> float:
        """A sort key that puts routes which cannot win last."""
        return self.cost if self.eligible and self.cost is not None else float("inf")


Step: TypeAlias = Generator[list[Route], list[Outcome], T]
Search: TypeAlias = Step[None]


@dataclass(frozen=True)
class Schedule:
    """The routes of a search that does not depend on their outcomes."""

    routes: Callable[[Space], Iterator[Route]]
    count: Callable[[Space], int]
    """An upper bound on their number, found without listing them."""


@dataclass(frozen=True)
class Strategy:
    """A way to choose which routes of a space to try."""

    search: Callable[[Space, int], Search]
    """Takes the space and a seed."""
    schedule: Schedule | None = None
    hand_over: Callable[[Space], str | None] = lambda space: None
    """Names another strategy that is to search this space, or raises RouteError to refuse it."""
    search_with_repairs: Callable[[Space, int], Search] | None = None
    """For a sweep with no routes, if it follows failures up in an order of its own."""


def in_order(routes: Iterable[Route]) -> Search:
    """The search that tries just these routes."""
    yield from try_all(routes)


def try_all(routes: Iterable[Route]) -> Step[dict[Route, Outcome]]:
    """Ask for the routes, a batch at a time, and return their outcomes."""
    outcomes: dict[Route, Outcome] = {}
    remaining = iter(routes)
    while batch := list(islice(remaining, _BATCH)):
        outcomes.update(zip(batch, (yield batch), strict=True))
    return outcomes


def answered_by(answer: Callable[[list[Route]], Step[list[Outcome]]], search: Search) -> Search:
    """Wrap a search. Each of its batches goes to `answer`, which asks for what it sees fit."""
    try:
        batch = next(search)
        while True:
            outcomes = yield from answer(batch)
            batch = search.send(outcomes)
    except StopIteration:
        return


def drive(search: Search, answer: Callable[[list[Route]], list[Outcome] | None]) -> bool:
    """Run a search until it ends, which returns True, or until `answer` gives None."""
    outcomes: list[Outcome] | None = None
    while True:
        try:
            batch = next(search) if outcomes is None else search.send(outcomes)
        except StopIteration:
            return True
        if (outcomes := answer(batch)) is None:
            return False
