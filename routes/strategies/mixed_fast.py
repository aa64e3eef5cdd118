"""trtexec's `mixed-fast` search: `fast`, then every subset of two or more of its best changes."""

import itertools

from routetune.routes.space import Space
from routetune.routes.strategies.base import Search, Strategy, try_all
from routetune.routes.strategies.fast import first_value, improvements

_MOST_KNOBS = 7  # trtexec's own bound


def _search(space: Space, seed: int) -> Search:
    for product in space.products:
        improved = yield from improvements(product, _MOST_KNOBS)
        routes = []
        for size in range(2, len(improved) + 1):
            for subset in itertools.combinations(improved, size):
                values = [improved[a] if a in subset else first_value(a) for a in product.axes]
                routes.append(product.route(values))
        yield from try_all(routes)


STRATEGY = Strategy(_search)
