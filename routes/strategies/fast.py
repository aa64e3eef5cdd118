"""trtexec's `fast` search: one change at a time, from the last knob to the first."""

from collections.abc import Iterator

from routetune.routes.route import Route
from routetune.routes.space import Axis, Product, Space, unique
from routetune.routes.strategies.base import Schedule, Search, Step, Strategy, in_order, try_all


def first_value(axis: Axis) -> str:
    """The value that a knob has while the others are changed."""
    # trtexec starts a varied native knob at its default even where the list leaves that out.
    return axis.knob.default if axis.knob.name.startswith("-") and len(axis) > 1 else axis.start


def improvements(product: Product, most: int) -> Step[dict[Axis, str]]:
    """Run this search, and return the best value of the knobs that gained most."""
    outcomes = yield from try_all(_one_at_a_time(product))
    base = _first_route(product)
    gains = []
    for axis in product.axes:
        rank, value = min((outcomes[axis.set(base, value)].rank, value) for value in axis)
        if rank < outcomes[base].rank:
            gains.append((rank, axis, value))
    gains.sort(key=lambda gain: gain[0])
    return {axis: value for _, axis, value in gains[:most]}


def _first_route(product: Product) -> Route:
    return product.route([first_value(axis) for axis in product.axes])


def _one_at_a_time(product: Product) -> Iterator[Route]:
    base = _first_route(product)
    yield base
    for axis in reversed(product.axes):
        yield from (axis.set(base, value) for value in axis if value != first_value(axis))


def _routes(space: Space) -> Iterator[Route]:
    return unique(route for product in space.products for route in _one_at_a_time(product))


def _count(space: Space) -> int:
    changes = (
        len(axis) - 1 if first_value(axis) == axis.start else len(axis)
        for product in space.products
        for axis in product.axes
    )
    return len(space.products) + sum(changes)


def _search(space: Space, seed: int) -> Search:
    return in_order(_routes(space))


STRATEGY = Strategy(_search, Schedule(_routes, _count))
