"""Search strategies by name. `base` says what one is."""

from routetune.routes.errors import RouteError
from routetune.routes.space import MOST_LISTED_ROUTES, Space
from routetune.routes.strategies import classic
from routetune.routes.strategies.base import Search, Strategy
from routetune.routes.strategies.repairing import with_repairs
from routetune.routes.strategies.screening import Screening

# Screening takes about as many builds as this, so a smaller space is tried whole.
_SMALL_SPACE = 32


def _screen(space: Space, seed: int) -> Search:
    for product in space.products:
        if product.count * len(space.products) <= _SMALL_SPACE:
            yield from classic.full(Space((product,)), seed)
        else:
            yield from Screening(product, seed).search()


def _tpe(space: Space, seed: int) -> Search:
    from routetune.routes.strategies import tpe  # Optuna is slow to import.

    return tpe.search(space, seed)


_STRATEGIES: dict[str, Strategy] = {
    "auto": _screen,
    "full": classic.full,
    "fast": classic.fast,
    "mixed": classic.mixed,
    "mixed-fast": classic.mixed_fast,
    "tpe": _tpe,
}


def resolve(name: str, space: Space) -> str:
    """Name the strategy that will run, or refuse one that could never finish."""
    if name == "full" and space.count > MOST_LISTED_ROUTES:
        size = f"{space.count:,}" if space.count < 10**15 else f"about 2^{space.count.bit_length()}"
        raise RouteError(
            f"--search full takes at most {MOST_LISTED_ROUTES:,} routes, and this expression has "
            f"{size}. Narrow it, or use --search auto."
        )
    return "full" if name == "auto" and space.count <= _SMALL_SPACE else name


def planned_count(name: str, space: Space) -> int | None:
    """How many routes the search will try, where that does not depend on their outcomes."""
    name = resolve(name, space)
    return {"full": space.count, "fast": classic.fast_count(space)}.get(name)


def start(name: str, space: Space, seed: int, *, repair: bool = False) -> Search:
    search = _STRATEGIES[resolve(name, space)](space, seed)
    return with_repairs(search) if repair else search
