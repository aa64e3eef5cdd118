"""What each change of one knob is worth, from the times in a sweep's table."""

from collections import defaultdict
from dataclasses import dataclass

from routetune.report import facts
from routetune.report.reasons import Document, winner_of

Change = tuple[str, str]

EXPLANATION = (
    "From pairs of routes that differ in one change, whether or not they pass the gate. The "
    "winner's changes multiply to its speed-up. Any other is from the pair nearest to the winner."
)


@dataclass(frozen=True)
class Effect:
    """One change's gain where it matters, at the winner. Elsewhere it can be quite another."""

    change: str
    speedup: float
    by_pair: list[float]
    """Its gain in each pair of timed routes that differ in it alone."""

    @property
    def spread(self) -> str:
        if len(self.by_pair) < 2:
            return "-"
        low, high = min(self.speedup, *self.by_pair), max(self.speedup, *self.by_pair)
        return f"{low:.2f}× to {high:.2f}×"


def effects(sweep: Document) -> list[Effect]:
    """The winner's changes as it earned them, and each other from the pair nearest to it."""
    winner = winner_of(sweep)
    best = frozenset(winner["route"].items() if winner else ())
    trials = {trial["id"]: trial for trial in sweep["trials"]}
    costs = {
        frozenset(trial["route"].items()): figures["cost"]
        for trial in trials.values()
        if (figures := trials.get(trial["duplicate_of"], trial)["comparable"])
    }
    if winner and sweep["speedup"]:  # As in the winner's own steps.
        costs[frozenset()] = winner["comparable"]["cost"] * sweep["speedup"]["estimate"]
    gains: dict[Change, list[float]] = defaultdict(list)
    for route in sorted(costs, key=lambda route: (len(route ^ best), costs[route])):
        for change in route:
            if route - {change} in costs:
                gains[change].append(costs[route - {change}] / costs[route])
    found = [Effect("=".join(c), each[0], each) for c, each in gains.items() if c not in best]
    by_text = {"=".join(change): each for change, each in gains.items()}
    for step, gain in facts.earning_steps(sweep):
        if gain:
            found.append(Effect(step, gain, by_text.get(step, [gain])))
    return sorted(found, key=lambda effect: (-effect.speedup, effect.change))
