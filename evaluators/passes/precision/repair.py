"""Finds a small set of changes under which a narrow model passes the gate.

A change keeps one node in the wider type, which cures rounding and overflow, or puts a fusion
barrier after one, which gets past a kernel that was compiled wrongly. This knows no runtime: the
caller's evaluator says whether a set is enough.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from routetune.evaluators.passes.recipe import Recipe
from routetune.routes.bisection import least_count

Changes = frozenset[str]
"""Each is the name of a node to keep wide, or what `barrier_after` makes of a name."""
Evaluator = Callable[[Sequence[Changes]], Sequence[bool]]
"""Builds the model with each set of changes, and tells which pass the gate."""

# Each culprit takes one bisection. Error that many nodes gather has no few culprits, so past this
# many the rest of the suspects before them are kept as they stand.
_MOST_CULPRITS = 3
_BARRIER = "\0barrier after "  # No node's name starts so.


@dataclass(frozen=True)
class Suspect:
    """A node that a repair may keep wide, or put a barrier after."""

    name: str
    work: float
    """Its multiply-adds, if it is a product."""
    out_of_range: bool
    """Whether values that it reads or writes do not fit the narrow type."""
    barrier_family: str | None = None
    """If the change is a barrier: the kind of layer, all of which are first tried together."""
    error: float | None = None
    """The squared error that it was measured to add. Without one, its place is a guess."""

    @property
    def change(self) -> str:
        return barrier_after(self.name) if self.barrier_family else self.name


@dataclass(frozen=True)
class Repair:
    """The changes that made a model pass, and what it took to find them."""

    keep: tuple[str, ...]
    work_share: float
    """The share of the products' multiply-adds that stay wide."""
    builds: int
    barriers: tuple[str, ...] = ()

    @property
    def changes(self) -> Changes:
        return frozenset((*self.keep, *map(barrier_after, self.barriers)))


def barrier_after(node: str) -> str:
    """The change that puts a barrier after the node of this name."""
    return _BARRIER + node


def changed(recipe: Recipe, changes: Changes) -> Recipe:
    """The recipe with these changes, in place of any that it had."""
    barriers = {change for change in changes if change.startswith(_BARRIER)}
    nodes = sorted(change.removeprefix(_BARRIER) for change in barriers)
    return replace(recipe.keeping(changes - barriers), barriers=tuple(nodes))


def repair(
    suspects: Sequence[Suspect],
    evaluate: Evaluator,
    *,
    width: int = 1,
    hint: Changes = frozenset(),
    should_stop: Callable[[], bool] = lambda: False,
) -> Repair | None:
    """Return None if it fails even with every change.

    `suspects` come most likely first. `width` sets are tried at a time. `hint` is what repaired a
    similar graph, and is tried first. Once a set is known to pass, `should_stop` can end the search
    for a smaller one. With width 1 and no barriers this takes at most 7 + 3·⌈log₂ n⌉ builds for n
    suspects.
    """
    search = _Search(evaluate, width, should_stop)
    offered = frozenset(suspect.change for suspect in suspects)
    flagged = frozenset(suspect.change for suspect in suspects if suspect.out_of_range)
    found = search.first_passing([hint & offered]) if hint & offered else None
    if found is None:
        found = search.first_passing([frozenset(), flagged])
    if found is None:
        lists = {flagged.union(each): each for each in _candidates(suspects, flagged)}
        enough = search.first_passing(list(lists))
        if enough is None:
            return None
        rest = lists[enough]
        if are_measured(suspects):
            found = flagged.union(rest[: search.shortest_prefix(flagged, rest)])
        else:
            found = search.culprits(flagged, rest)
    return _described(suspects, found, len(search.known))


def are_measured(suspects: Sequence[Suspect]) -> bool:
    """Whether their order comes from their errors, so that a repair is best made of the first."""
    return all(suspect.error is not None for suspect in suspects)


def widened(suspects: Sequence[Suspect], found: Repair) -> Repair:
    """The repair with as many more of the measured suspects as halve the squared error left."""
    changes = set(found.changes)
    left = [suspect for suspect in suspects if suspect.change not in changes]
    excess = sum(suspect.error or 0 for suspect in left) / 2
    for suspect in left:
        changes.add(suspect.change)
        if (excess := excess - (suspect.error or 0)) <= 0:
            break
    return _described(suspects, frozenset(changes), found.builds + 1)


def _described(suspects: Sequence[Suspect], found: Changes, builds: int) -> Repair:
    chosen = [suspect for suspect in suspects if suspect.change in found]
    total = sum(suspect.work for suspect in suspects)
    return Repair(
        keep=tuple(suspect.name for suspect in chosen if not suspect.barrier_family),
        work_share=sum(suspect.work for suspect in chosen) / total if total else 0.0,
        builds=builds,
        barriers=tuple(suspect.name for suspect in chosen if suspect.barrier_family),
    )


def _candidates(suspects: Sequence[Suspect], flagged: Changes) -> list[list[str]]:
    """Lists of changes that may be enough, the cheapest to run first.

    Barriers come before the wider type, which can hide a wrong kernel at a far higher cost.
    """
    families: dict[str | None, list[str]] = {}
    for suspect in suspects:
        if suspect.change not in flagged:
            families.setdefault(suspect.barrier_family, []).append(suspect.change)
    wide = families.pop(None, [])
    barriers = [change for family in families.values() for change in family]
    return [*families.values(), barriers, wide, barriers + wide]


class _Search:
    """Bisects on the evaluator's answers, and asks for none twice."""

    def __init__(self, evaluate: Evaluator, width: int, should_stop: Callable[[], bool]) -> None:
        self.evaluate = evaluate
        self.width = width
        self.should_stop = should_stop
        self.known: dict[Changes, bool] = {}

    def first_passing(self, sets: Sequence[Changes]) -> Changes | None:
        for start in range(0, len(sets), self.width):
            batch = sets[start : start + self.width]
            if new := [each for each in dict.fromkeys(batch) if each not in self.known]:
                self.known.update(zip(new, self.evaluate(new), strict=True))
            for each in batch:
                if self.known[each]:
                    return each
        return None

    def culprits(self, needed: Changes, rest: list[str]) -> Changes:
        """Throughout, `needed` with all of `rest` is a set that was seen to pass."""
        for _ in range(_MOST_CULPRITS):
            count = self.shortest_prefix(needed, rest)
            if count == 0 or self.should_stop():
                return needed.union(rest[:count])
            # The last change of the shortest prefix that passes is one that is needed.
            needed = needed | {rest[count - 1]}
            rest = rest[: count - 1]
        return self.first_passing([needed]) or needed.union(rest)

    def shortest_prefix(self, needed: Changes, rest: list[str]) -> int:
        if self.first_passing([needed]) is not None:
            return 0

        def first_enough(counts: Sequence[int]) -> int | None:
            sets = [needed.union(rest[:count]) for count in counts]
            found = self.first_passing(sets)
            return None if found is None else sets.index(found)

        return least_count(0, len(rest), first_enough, self.width, self.should_stop)
