"""Counts the routes in a union of products that may overlap, without listing them."""

import itertools
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

Choices = Collection[str] | range
# Past this many distinct overlaps, which no written expression comes near, counting is given up.
_MOST_OVERLAPS = 20_000


def count_union(products: Sequence[Mapping[str, Choices]]) -> int | None:
    """Each product gives the values of every knob. None if they overlap in too many ways.

    Routes are built up a knob at a time, and grouped by the set of products that still hold them.
    """
    routes = Counter({(1 << len(products)) - 1: 1})
    for knob in products[0]:
        values = _by_holders([product[knob] for product in products])
        extended: Counter[int] = Counter()
        for holders, count in routes.items():
            for value_holders, value_count in values.items():
                if holders & value_holders:
                    extended[holders & value_holders] += count * value_count
            if len(extended) > _MOST_OVERLAPS:
                return None
        routes = extended
    return routes.total()


def holds(choices: Choices, value: str) -> bool:
    """Whether a value, as it is written in a route, is among the choices."""
    if isinstance(choices, range):
        return _is_integer(value) and int(value) in choices
    return value in choices


def _by_holders(choices: Sequence[Choices]) -> Counter[int]:
    """How many of a knob's values each set of products has. A set is written as bits."""

    def holders(value: str) -> int:
        return sum(1 << place for place, each in enumerate(choices) if holds(each, value))

    listed = {value for each in choices if not isinstance(each, range) for value in each}
    counts = Counter(holders(value) for value in listed if not _is_integer(value))
    # Between two of these edges, every integer has the same holders.
    edges = {int(value) + step for value in listed if _is_integer(value) for step in (0, 1)}
    edges |= {edge for c in choices if isinstance(c, range) for edge in (c.start, c.stop)}
    for start, stop in itertools.pairwise(sorted(edges)):
        counts[holders(str(start))] += stop - start
    return counts


def _is_integer(value: str) -> bool:
    return value.removeprefix("-").isdecimal()
