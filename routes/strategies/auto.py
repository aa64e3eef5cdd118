"""The default search: all of a small space, and group testing in a large one.

Where the knobs know their likely values, a large space is searched from those instead.
"""

from routetune.routes.space import Space
from routetune.routes.strategies.base import Search, Strategy, in_order
from routetune.routes.strategies.group_testing import GroupTesting

# Group testing takes about as many builds as this, so a smaller space is tried whole.
_SMALL_SPACE = 32


def _search(space: Space, seed: int) -> Search:
    for product in space.products:
        if product.count * len(space.products) <= _SMALL_SPACE:
            yield from in_order(product)
        else:
            yield from GroupTesting(product, seed).search()


def _hand_over(space: Space) -> str | None:
    if space.count <= _SMALL_SPACE:
        return "full"
    return "likeliest" if any(knob.likely for knob in space.knobs) else None


STRATEGY = Strategy(_search, hand_over=_hand_over)
