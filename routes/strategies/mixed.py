"""trtexec's `mixed` search: `fast`, then the product over the knobs that improved."""

from dataclasses import replace

from routetune.routes.space import Product, Space
from routetune.routes.strategies.base import Search, Strategy, try_all
from routetune.routes.strategies.fast import first_value, improvements

_MOST_KNOBS = 10  # trtexec's own bound


def _search(space: Space, seed: int) -> Search:
    for product in space.products:
        improved = yield from improvements(product, _MOST_KNOBS)
        axes = [
            axis if axis in improved else replace(axis, choices=(first_value(axis),))
            for axis in product.axes
        ]
        yield from try_all(Product(tuple(axes)))


STRATEGY = Strategy(_search)
