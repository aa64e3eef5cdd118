"""A summary's rows as cells of text. Each table holds the times of one stage only."""

from collections.abc import Sequence
from dataclasses import dataclass

from routetune.api import wording
from routetune.api.summary.model import Row, Summary


@dataclass(frozen=True)
class Table:
    """Routes whose times may be read against each other."""

    title: str
    caption: str
    figures: list[str]
    """The headings of the cells between the route and the result."""
    rows: list[tuple[Row, list[str]]]
    """Each with those cells."""
    left_out: int = 0


def finals(summary: Summary) -> Table | None:
    """The finalists."""
    timed = [(row, row.final) for row in summary.rows if row.final is not None]
    caption = "Timed afresh in the same rounds, so these times compare."
    return _table(summary, "The finals", caption, timed, len(timed))


def others(summary: Summary, most: int) -> Table | None:
    """The rest, under the winner's time from screening."""
    rest = [row for row in summary.rows if row.final is None]
    caption = "Timed briefly in screening, which only picks the finalists."
    if summary.winner and rest:
        rest.insert(0, summary.winner)
        caption += " The winner is repeated for comparison: the finals' times do not compare."
    title = "The other routes" if summary.winner else "Every route"
    return _table(summary, title, caption, [(row, row.screened) for row in rest], most)


def both(summary: Summary, most: int) -> list[Table]:
    """Those of the two that have rows."""
    return [table for table in (finals(summary), others(summary, most)) if table]


def outcome(row: Row) -> str:
    """Its result with its whole reason."""
    return ": ".join(filter(None, (row.result, row.reason)))


def _table(
    summary: Summary, title: str, caption: str, timed: Sequence[tuple[Row, float | None]], most: int
) -> Table | None:
    def accuracy(row: Row) -> str:
        if summary.score_name is None:
            return wording.loss(row.loss)
        return "-" if row.score is None else f"{row.score:.4g}"

    figures = [summary.unit, "Score" if summary.score_name else "Loss"]
    rows = [(row, [wording.figure(time), accuracy(row)]) for row, time in timed[:most]]
    return Table(title, caption, figures, rows, len(timed) - len(rows)) if rows else None
