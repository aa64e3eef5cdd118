"""Search strategies by name. `base` says what one is, and configs/registry.py lists them."""

from importlib import import_module

from routetune.routes.space import Space
from routetune.routes.strategies import ablation
from routetune.routes.strategies.base import Search, Strategy
from routetune.routes.strategies.repairing import with_repairs
from routetune.routes.strategies.shared_failures import without_shared_failures


def named(name: str) -> Strategy:
    """The strategy that `--search` calls so."""
    strategy: Strategy = import_module(f"{__name__}.{name.replace('-', '_')}").STRATEGY
    return strategy


def resolve(name: str, space: Space, *, is_default_space: bool = False) -> str:
    """Name the strategy that will run, or refuse one that could never finish."""
    if name == "auto" and is_default_space and ablation.suits(space):
        return "ablation"
    other = named(name).hand_over(space)
    return resolve(other, space) if other else name


def planned_count(name: str, space: Space) -> int | None:
    """How many routes the search will try, where that does not depend on their outcomes."""
    schedule = named(resolve(name, space)).schedule
    return schedule.count(space) if schedule else None


def start(name: str, space: Space, seed: int, *, repair: bool = False) -> Search:
    """Begin a search. With `repair`, it follows failures up, as when no routes are given."""
    strategy = named(resolve(name, space, is_default_space=repair))
    if repair and strategy.search_with_repairs:
        return strategy.search_with_repairs(space, seed)
    search = strategy.search(space, seed)
    if not repair:
        return search
    precision = next((knob for knob in space.knobs if knob.repairs), None)
    search = without_shared_failures(search)
    return with_repairs(search, precision) if precision else search
