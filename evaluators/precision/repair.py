"""Finds a small set of nodes to leave in the wider type, so that a narrow model passes the gate.

This knows no runtime: the caller's evaluator says whether a set is enough.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

Keep = frozenset[str]
Evaluator = Callable[[Sequence[Keep]], Sequence[bool]]
"""Builds the model with each set of nodes kept wide, and tells which pass the gate."""

# Each culprit takes one bisection. Error that many nodes gather has no few culprits, so past this
# many the rest of the suspects before them are kept as they stand.
_MOST_CULPRITS = 3


@dataclass(frozen=True)
class Suspect:
    name: str
    work: float
    """Its multiply-adds, if it is a product."""
    out_of_range: bool
    """Whether values that it reads or writes do not fit the narrow type."""


@dataclass(frozen=True)
class Repair:
    keep: tuple[str, ...]
    work_share: float
    """The share of the products' multiply-adds that stay wide."""
    builds: int


def repair(
    suspects: Sequence[Suspect], evaluate: Evaluator, *, width: int = 1, hint: Keep = frozenset()
) -> Repair | None:
    """Return None if even keeping every suspect fails.

    `suspects` come most likely first. `width` sets are tried at a time. `hint` is what mended a
    similar graph. With width 1 this takes at most 7 + 3·⌈log₂ n⌉ builds for n suspects.
    """
    search = _Search(evaluate, width)
    names = [suspect.name for suspect in suspects]
    flagged = frozenset(suspect.name for suspect in suspects if suspect.out_of_range)
    keep = search.first_passing([frozenset(), hint & frozenset(names), flagged])
    if keep is None:
        if search.first_passing([frozenset(names)]) is None:
            return None
        keep = search.culprits(flagged, [name for name in names if name not in flagged])
    total = sum(suspect.work for suspect in suspects)
    wide = sum(suspect.work for suspect in suspects if suspect.name in keep)
    kept = tuple(name for name in names if name in keep)
    return Repair(kept, wide / total if total else 0.0, len(search.known))


class _Search:
    def __init__(self, evaluate: Evaluator, width: int) -> None:
        self.evaluate, self.width = evaluate, width
        self.known: dict[Keep, bool] = {}

    def first_passing(self, sets: Sequence[Keep]) -> Keep | None:
        for start in range(0, len(sets), self.width):
            batch = sets[start : start + self.width]
            if new := [each for each in dict.fromkeys(batch) if each not in self.known]:
                self.known.update(zip(new, self.evaluate(new), strict=True))
            for each in batch:
                if self.known[each]:
                    return each
        return None

    def culprits(self, kept: Keep, rest: list[str]) -> Keep:
        """Throughout, `kept` with all of `rest` is a set that was seen to pass."""
        for _ in range(_MOST_CULPRITS):
            count = self.shortest_prefix(kept, rest)
            if count == 0:
                return kept
            # The last node of the shortest prefix that passes is one that is needed.
            kept, rest = kept | {rest[count - 1]}, rest[: count - 1]
        return self.first_passing([kept]) or kept | frozenset(rest)

    def shortest_prefix(self, kept: Keep, rest: list[str]) -> int:
        if self.first_passing([kept]) is not None:
            return 0
        fails, passes = 0, len(rest)
        while passes - fails > 1:
            steps = range(1, self.width + 1)
            counts = sorted(
                {fails + max(1, (passes - fails) * s // (self.width + 1)) for s in steps}
            )
            sets = [kept | frozenset(rest[:count]) for count in counts]
            found = self.first_passing(sets)
            index = len(sets) if found is None else sets.index(found)
            fails, passes = [fails, *counts][index], [*counts, passes][index]
        return passes
