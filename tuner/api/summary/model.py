"""What a verdict is made of."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from routetune.evaluators.backends.results import Speedup


class Kind(StrEnum):
    """Where a statement belongs. A short verdict leaves out only the details."""

    SPEED = "speed"
    ACCURACY = "accuracy"
    LOSERS = "losers"
    """Why the routes of one kind lost."""
    WARNING = "warning"
    """A reason to think twice before the winner is shipped."""
    NOTE = "note"
    """Something else that the user can act on."""
    DETAIL = "detail"
    NEXT = "next"
    """The label of a command."""


@dataclass(frozen=True)
class Advice:
    """A command on a sweep. The page puts an action of its own in its place."""

    verb: str
    sweep: str
    options: dict[str, str] = field(default_factory=dict)
    """Each flag, with its value."""

    @property
    def words(self) -> list[str]:
        """What follows `tune`."""
        return [self.verb, self.sweep, *(word for each in self.options.items() for word in each)]

    def works(self, where: Sequence[str]) -> bool:
        """Only some commands take `--server`."""
        return "--server" not in where or self.verb in ("export", "resume", "show")

    def command(self, where: Sequence[str] = ()) -> str:
        """The line to paste. `where` is its `--workdir` or `--server`, with the value."""
        return shlex.join(["tune", *self.words, *where])


@dataclass(frozen=True)
class Statement:
    """One thing to say. Its text holds no path, and is whole without its advice."""

    kind: Kind
    text: str
    advice: Advice | None = None


@dataclass(frozen=True)
class Row:
    """One trial. Its two figures are in the summary's unit, and were measured at other moments."""

    id: int
    route: str
    kind: str
    """`winner`, or the trial's status."""
    final: float | None
    screened: float | None
    loss: float | None
    score: float | None
    result: str
    """Why it won or lost, in a few words."""
    reason: str
    """The rest of that, and any setting that could not take effect."""


@dataclass(frozen=True)
class Summary:
    """All that is said of a sweep."""

    model: str
    """The name that the user knows it by."""
    headline: str
    speedup: Speedup | None
    """Of the winner over the default route, if that is a real gain."""
    statements: list[Statement]
    unit: str
    """That of the objective."""
    score_name: str | None
    rows: list[Row]
    """The winner, the other finalists, and then the rest."""
    facts: dict[str, str]
    """The question that the sweep answers, by topic."""

    def of(self, *kinds: Kind) -> list[Statement]:
        """The statements of these kinds, in that order."""
        return [each for kind in kinds for each in self.statements if each.kind is kind]

    @property
    def winner(self) -> Row | None:
        return next((row for row in self.rows[:1] if row.kind == "winner"), None)

    @property
    def advice(self) -> list[Advice]:
        return [each.advice for each in self.statements if each.advice]

    @property
    def is_doubtful(self) -> bool:
        return bool(self.of(Kind.WARNING))
