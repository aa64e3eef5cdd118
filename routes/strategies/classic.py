"""The four searches of trtexec, in its order."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace

from routetune.routes.route import Route
from routetune.routes.space import Axis, Product, Space, unique
from routetune.routes.strategies.base import Outcome, Search, Step, try_all

# trtexec's bounds on the second phase.
_MIXED_KNOBS = 10
_MIXED_FAST_KNOBS = 7


def full(space: Space, seed: int) -> Search:
    yield from try_all(space)


def listed(routes: Iterable[Route]) -> Search:
    yield from try_all(routes)


def fast(space: Space, seed: int) -> Search:
    yield from try_all(fast_routes(space))


def mixed(space: Space, seed: int) -> Search:
    """`fast`, then the product over the knobs that improved."""
    for product in space.products:
        improved = yield from _improvements(product, _MIXED_KNOBS)
        axes = [
            axis if axis in improved else replace(axis, choices=(_first_value(axis),))
            for axis in product.axes
        ]
        yield from try_all(Product(tuple(axes)))


def mixed_fast(space: Space, seed: int) -> Search:
    """`fast`, then every subset of two or more of the improving knobs' best values."""
    for product in space.products:
        improved = yield from _improvements(product, _MIXED_FAST_KNOBS)
        yield from try_all(
            product.route([improved[a] if a in subset else _first_value(a) for a in product.axes])
            for size in range(2, len(improved) + 1)
            for subset in itertools.combinations(improved, size)
        )


def fast_routes(space: Space) -> Iterator[Route]:
    return unique(route for product in space.products for route in _one_at_a_time(product))


def fast_count(space: Space) -> int:
    """An upper bound on the number of `fast_routes`."""
    return sum(
        1 + sum(len(axis) - (_first_value(axis) == axis.start) for axis in product.axes)
        for product in space.products
    )


def _first_value(axis: Axis) -> str:
    # trtexec starts a varied native knob at its default even where the list leaves that out.
    return axis.knob.default if axis.knob.name.startswith("-") and len(axis) > 1 else axis.start


def _first_route(product: Product) -> Route:
    return product.route([_first_value(axis) for axis in product.axes])


def _one_at_a_time(product: Product) -> Iterator[Route]:
    base = _first_route(product)
    yield base
    for axis in reversed(product.axes):
        yield from (axis.set(base, value) for value in axis if value != _first_value(axis))


def _improvements(product: Product, most: int) -> Step[dict[Axis, str]]:
    """Run `fast`, and return the best value of the knobs that gained most."""
    heard: dict[Route, Outcome] = yield from try_all(_one_at_a_time(product))
    base = _first_route(product)
    gains = []
    for axis in product.axes:
        rank, value = min((heard[axis.set(base, value)].rank, value) for value in axis)
        if rank < heard[base].rank:
            gains.append((rank, axis, value))
    return {axis: value for _, axis, value in sorted(gains, key=lambda gain: gain[0])[:most]}
