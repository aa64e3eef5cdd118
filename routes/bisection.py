"""Bisection, where several tries can run at once."""

from collections.abc import Callable, Sequence


def least_count(
    too_few: int,
    enough: int,
    first_enough: Callable[[Sequence[int]], int | None],
    width: int,
    should_stop: Callable[[], bool] = lambda: False,
) -> int:
    """The least count that was seen to be enough, with up to `width` tries in each round.

    `first_enough` takes rising counts, and returns the place of the first that is enough.
    """
    while enough - too_few > 1 and not should_stop():
        parts = min(width + 1, enough - too_few)
        counts = [too_few + (enough - too_few) * part // parts for part in range(1, parts)]
        found = first_enough(counts)
        place = len(counts) if found is None else found
        too_few, enough = [too_few, *counts, enough][place : place + 2]
    return enough
