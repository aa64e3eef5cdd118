"""Shrinks a run of steps to the fewest that still show a fault.

Only a selection that was seen to show it is ever kept, so a cut that hides the fault costs a
build and misleads nothing.
"""

from collections.abc import Callable, Sequence

from routetune.evaluators.analysis.findings import Selection
from routetune.routes.bisection import least_count

FirstShowing = Callable[[Sequence[Selection]], int | None]
"""Tries selections, side by side if it can. Returns the place of the first that shows the fault."""

# With seven windows, each is a quarter of the whole. With three, each is a half.
_MOST_WINDOWS = 7
_FEWEST_WINDOWS = 3
_MOST_GROUPS = 8
_SHORTEST_FOR_WINDOWS = 6


def in_windows(steps: Selection, first_showing: FirstShowing, width: int) -> Selection:
    """Keep the first of some overlapping windows that shows it, for as long as one does.

    Each overlaps the next by half, so a short fusion lies whole in at least one.
    """
    while len(steps) >= _SHORTEST_FOR_WINDOWS:
        count = min(max(width, _FEWEST_WINDOWS), _MOST_WINDOWS, len(steps) // 2)
        edges = _edges(len(steps), count + 1)
        windows = [steps[start:stop] for start, stop in zip(edges, edges[2:], strict=False)]
        found = first_showing(windows)
        if found is None:
            break
        steps = windows[found]
    return steps


def shortest_start(steps: Selection, first_showing: FirstShowing, width: int) -> Selection:
    """The fewest leading steps that show it. The last of them is where it first appears."""
    return _shortest(lambda count: steps[:count], 0, len(steps), first_showing, width)


def shortest_end(steps: Selection, first_showing: FirstShowing, width: int) -> Selection:
    """The fewest trailing steps that show it. It is most often few, so those come first."""
    counts = [1 << power for power in range((len(steps) - 1).bit_length())]
    found = first_showing([steps[-count:] for count in counts])
    if found is None:
        too_few, enough = max(counts, default=0), len(steps)
    else:
        too_few, enough = counts[found] // 2, counts[found]
    return _shortest(lambda count: steps[-count:], too_few, enough, first_showing, width)


def without_bystanders(steps: Selection, first_showing: FirstShowing) -> Selection:
    """Drop the steps between the first and the last that it does not need: groups, then singles."""
    size = max(1, (len(steps) - 2) // _MOST_GROUPS)
    while size:
        start = 1
        while starts := range(start, len(steps) - 1, size):
            rests = [steps[:at] + steps[min(at + size, len(steps) - 1) :] for at in starts]
            found = first_showing(rests)
            if found is None:
                break
            steps, start = rests[found], starts[found]
        size //= 2
    return steps


def _shortest(
    take: Callable[[int], Selection],
    too_few: int,
    enough: int,
    first_showing: FirstShowing,
    width: int,
) -> Selection:
    """Search between two counts, with as many tries in each round as can be built at once."""

    def first_enough(counts: Sequence[int]) -> int | None:
        return first_showing([take(count) for count in counts])

    return take(least_count(too_few, enough, first_enough, min(width, _MOST_WINDOWS)))


def _edges(length: int, parts: int) -> list[int]:
    return [length * part // parts for part in range(parts + 1)]
