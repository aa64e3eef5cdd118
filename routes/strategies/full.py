"""trtexec's `full` search: every route, with the rightmost knob changing fastest."""

from routetune.routes.errors import RouteError
from routetune.routes.space import MOST_LISTED_ROUTES, Space
from routetune.routes.strategies.base import Schedule, Search, Strategy, in_order


def _search(space: Space, seed: int) -> Search:
    return in_order(space)


def _refuse_endless(space: Space) -> None:
    if space.count > MOST_LISTED_ROUTES:
        size = f"{space.count:,}" if space.count < 10**15 else f"about 2^{space.count.bit_length()}"
        raise RouteError(
            f"--search full takes at most {MOST_LISTED_ROUTES:,} routes, and this expression has "
            f"{size}. Narrow it, or use --search auto."
        )


STRATEGY = Strategy(_search, Schedule(iter, lambda space: space.count), _refuse_endless)
