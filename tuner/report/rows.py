"""The table of routes that the terminal, the page and the report all show.

A row's result is worked out from the figures in the table, so the two cannot disagree.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from routetune.report import text
from routetune.report.reasons import Document, winner_of
from routetune.report.text import shown_gate

_ORDER = ("eligible", "inaccurate", "failed", "crashed", "timed_out", "duplicate", "pending")
_LEAST_DIFFERENCE = 1.01
_SCALED = "~"


@dataclass(frozen=True)
class Row:
    """One trial, in words."""

    id: int
    route: str
    kind: str
    """`winner`, or the trial's status."""
    figures: list[str]
    """One for each of `headings`."""
    result: str

    @property
    def cells(self) -> list[str]:
        return [str(self.id), self.route, *self.figures, self.result]


def headings(sweep: Document) -> list[str]:
    """The titles of a row's figures. The objective's is always among them."""
    speed = ["ms", "p99 ms"]
    if sweep["objective"] == "throughput":
        varies_batch = any("batch" in trial["route"] for trial in sweep["trials"])
        speed.append("Samples/s" if varies_batch else "Calls/s")
    return [*speed, *shown_gate(sweep).headings]


def in_order(sweep: Document) -> list[Document]:
    """The trials: the winner, then those nearest to it."""
    winner = winner_of(sweep)

    def place(trial: Document) -> tuple[bool, int, float, int]:
        cost = trial["comparable"]["cost"] if trial["comparable"] else float("inf")
        return trial is not winner, _ORDER.index(trial["status"]), cost, trial["id"]

    return sorted(sweep["trials"], key=place)


def rows(sweep: Document, trials: list[Document] | None = None) -> Iterator[Row]:
    """A row for each of the trials. By default those are all, in order."""
    winner, titles = winner_of(sweep), headings(sweep)
    for trial in in_order(sweep) if trials is None else trials:
        figures = _figures(trial, sweep)
        yield Row(
            trial["id"],
            text.brief_route(trial["route"]),
            "winner" if trial is winner else trial["status"],
            [figures.get(title, "-") for title in titles],
            result(trial, winner, sweep),
        )


def key(sweep: Document) -> str | None:
    """How to read the table, where it needs saying."""
    sentences = []
    if any(_is_scaled(trial, sweep) for trial in sweep["trials"]):
        sentences.append(f"{_SCALED} marks a brief screening time, scaled to the finals.")
    if sweep["objective"] != "latency" and sweep["winner"] is not None:
        column = "p99 ms" if sweep["objective"] == "p99" else headings(sweep)[2]
        sentences.append(f"Routes are compared by {column}.")
    return " ".join(sentences) or None


def result(trial: Document, winner: Document | None, sweep: Document) -> str:
    """Why a trial won or lost, in a few words."""
    if trial is winner:
        outcome = "winner"
    elif trial["status"] != "eligible":
        outcome = ": ".join(filter(None, (trial["status"].replace("_", " "), trial["reason"])))
    elif winner is None:
        outcome = "eligible"
    else:
        outcome = _against(trial, winner, is_displaced=trial["id"] == sweep["displaced"])
    return "; ".join([outcome, *trial.get("notes", ())])


def _against(trial: Document, winner: Document, *, is_displaced: bool) -> str:
    ratio = trial["comparable"]["cost"] / winner["comparable"]["cost"]
    if is_displaced:
        return "about as fast, and less accurate"
    if ratio >= _LEAST_DIFFERENCE:
        return f"{_by_how_much(ratio)} slower"
    if 1 / ratio < _LEAST_DIFFERENCE:
        return "no real gain in the finals" if trial["finals"] else "no clear gain"
    why = "but within the finals' noise" if trial["finals"] else "but only in screening"
    return f"{_by_how_much(1 / ratio)} faster, {why}"


def _by_how_much(ratio: float) -> str:
    return f"{ratio:.2f}×" if ratio >= 1.5 else f"{ratio - 1:.0%}"


def _figures(trial: Document, sweep: Document) -> dict[str, str]:
    figures = {"Loss": text.loss(trial["loss"])}
    if score := trial.get("score_detail"):
        figures |= {"Score": f"{trial['score']:.4g}", "Drop": f"{score['drop']:.2%}"}
    if shown := trial["comparable"]:
        mark, rate = _SCALED if _is_scaled(trial, sweep) else "", shown["throughput_qps"]
        speeds = {"ms": shown["median_ms"], "p99 ms": shown["p99_ms"], "Calls/s": rate}
        speeds["Samples/s"] = rate * shown["batch"]
        figures |= {title: mark + text.figure(value) for title, value in speeds.items()}
    return figures


def _is_scaled(trial: Document, sweep: Document) -> bool:
    return bool(sweep["rounds"] and trial["comparable"] and not trial["finals"])
