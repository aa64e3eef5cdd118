"""The set of routes that an expression stands for, never listed unless asked."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from routetune.routes.counting import Choices, count_union, holds
from routetune.routes.knobs import Knob
from routetune.routes.route import Route

MOST_LISTED_ROUTES = 100_000


@dataclass(frozen=True)
class Axis:
    """One knob with the values to try."""

    knob: Knob
    choices: tuple[str, ...] | range
    is_written_out: bool = False
    """Whether the expression lists the values, and does not only name the knob."""

    def __len__(self) -> int:
        return len(self.choices)

    def __getitem__(self, index: int) -> str:
        return str(self.choices[index])

    def __iter__(self) -> Iterator[str]:
        return map(str, self.choices)

    @property
    def start(self) -> str:
        """The default if it is listed, else the first value."""
        return self.knob.default if holds(self.choices, self.knob.default) else self[0]

    def set(self, route: Route, value: str) -> Route:
        name = self.knob.name
        return route.without(name) if value == self.knob.default else Route({**route, name: value})


@dataclass(frozen=True)
class Product:
    """Every combination of the values of some knobs."""

    axes: tuple[Axis, ...] = ()

    @property
    def count(self) -> int:
        return math.prod(map(len, self.axes))

    @property
    def start(self) -> Route:
        return self.route([axis.start for axis in self.axes])

    def route(self, values: Sequence[str]) -> Route:
        pairs = zip(self.axes, values, strict=True)
        return Route((axis.knob.name, v) for axis, v in pairs if v != axis.knob.default)

    def __getitem__(self, index: int) -> Route:
        """The rightmost knob changes fastest."""
        if not 0 <= index < self.count:
            raise IndexError(index)
        values = []
        for axis in reversed(self.axes):
            index, position = divmod(index, len(axis))
            values.append(axis[position])
        return self.route(values[::-1])

    def __iter__(self) -> Iterator[Route]:
        if self.count > MOST_LISTED_ROUTES:  # itertools.product would list each axis first.
            return map(self.__getitem__, range(self.count))
        return map(self.route, itertools.product(*self.axes))


@dataclass(frozen=True)
class Space:
    """A union of products."""

    products: tuple[Product, ...]

    @cached_property
    def knobs(self) -> list[Knob]:
        axes = (axis for product in self.products for axis in product.axes)
        return list({axis.knob.name: axis.knob for axis in axes}.values())

    @cached_property
    def count(self) -> int:
        """How many distinct routes there are. Past `count_union`'s limit, an upper bound."""
        total = sum(product.count for product in self.products)
        if len(self.products) == 1:
            return total
        return count_union([self._choices(product) for product in self.products]) or total

    def __contains__(self, route: Route) -> bool:
        values = self.spell_out(route)
        return route.keys() <= values.keys() and any(
            all(holds(choices, values[name]) for name, choices in self._choices(product).items())
            for product in self.products
        )

    def __iter__(self) -> Iterator[Route]:
        return unique(itertools.chain.from_iterable(self.products))

    def values(self, knob: str, *, written_out: bool = False) -> list[str]:
        """The values that a knob takes, or only those that the expression lists."""
        axes = (axis for product in self.products for axis in product.axes)
        own = (a for a in axes if a.knob.name == knob and (a.is_written_out or not written_out))
        return list(dict.fromkeys(value for axis in own for value in axis))

    def spell_out(self, route: Route) -> dict[str, str]:
        return {knob.name: route.get(knob.name, knob.default) for knob in self.knobs}

    def _choices(self, product: Product) -> dict[str, Choices]:
        """The values of every knob in a product. One that it does not name has its default."""
        choices: dict[str, Choices] = {knob.name: (knob.default,) for knob in self.knobs}
        for axis in product.axes:
            is_range = isinstance(axis.choices, range)
            choices[axis.knob.name] = axis.choices if is_range else frozenset(axis)
        return choices


def unique(routes: Iterator[Route]) -> Iterator[Route]:
    """The routes, with each after its first time left out."""
    seen: set[Route] = set()
    for route in routes:
        if route not in seen:
            seen.add(route)
            yield route
