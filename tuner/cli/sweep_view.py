"""A sweep, for people: who won, by how much, and why each other route lost."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from routetune.cli.terminal import line, table
from routetune.evaluators import backends
from routetune.report import facts, reasons, rows, text
from routetune.report.text import shown_gate

Document = dict[str, Any]
CommandLine = Callable[..., str]

_MOST_ROWS = 60
_VERDICT_STYLES = {None: "bold yellow", "none_eligible": "bold red", "default_stands": "bold"}
_STYLES = {
    "winner": "bold green",
    "eligible": "",
    "inaccurate": "yellow",
    "duplicate": "dim",
    "pending": "dim",
}


def sweep(document: Document, command_line: CommandLine) -> None:
    """Print a sweep's trials, its verdict and what to do next."""
    machine = document["machine"]
    line(
        f"Sweep {document['sweep']}: {Path(document['model']).name} on {machine['hardware']} "
        f"({document['backend']} {machine['version']}), "
        f"gate {shown_gate(document).rule}",
        "bold",
    )
    line()
    _trials(document)
    line()
    headline, *rest = reasons.verdict(document)
    line(headline, _VERDICT_STYLES.get(document["verdict"], "bold green"))
    for each in (*rest, *facts.measurements(document)):
        line(each)
    _frontier(document)
    warnings = document.get("warnings", ())
    for note in document["notes"]:
        line(f"Note: {note}", "yellow" if note in warnings else "dim")
    _next_steps(document, command_line)


def _trials(document: Document) -> None:
    ordered = rows.in_order(document)
    first, rest = ordered[:_MOST_ROWS], ordered[_MOST_ROWS:]
    shown = rows.rows(document, first + [trial for trial in rest if not trial["id"]])
    headings = [">#", "Route", *(f">{title}" for title in rows.headings(document)), "Result"]
    table(headings, ((row.cells, _STYLES.get(row.kind, "red")) for row in shown))
    if hidden := Counter(trial["status"] for trial in rest if trial["id"]):
        counts = ", ".join(f"{number:,} {status}" for status, number in hidden.items())
        line(f"Also {counts}. --json has them all.", "dim")
    if key := rows.key(document):
        line(key, "dim")


def _frontier(document: Document) -> None:
    """Its points come from the table's times, since the finals can change the screening's order."""
    usable = [
        trial
        for trial in document["trials"]
        if trial["comparable"] and trial["loss"] is not None and "violation" not in trial
        if trial.get("calibrated_on_generated") != {"may_win": False}
    ]
    points: list[Document] = []
    for trial in sorted(usable, key=lambda trial: trial["comparable"]["cost"]):
        if not points or _rounded(trial["loss"]) < _rounded(points[-1]["loss"]):
            points.append(trial)
    if document["winner"] is None or len(points) < 2:
        return
    parts = (
        f"#{t['id']} {text.figure(t['comparable']['median_ms'])} ms at {text.loss(t['loss'])}"
        for t in points
    )
    select = shown_gate(document).select_command
    line(f"Speed against loss: {', '.join(parts)}. {select} chooses again.")


def _rounded(loss: float) -> float:
    return float(text.loss(loss))


def _next_steps(document: Document, command_line: CommandLine) -> None:
    id, trials = document["sweep"], document["trials"]
    if any(trial["status"] in ("failed", "crashed", "timed_out") for trial in trials):
        line(f"Logs: {Path(trials[0]['log']).parent}", "dim")
    if limit := reasons.wider_limit(document):
        line(f"Go on with: {command_line('resume', id, *limit)}", "yellow")
    if document["winner"] is not None and document.get("parts"):
        as_bundle = ("--format", "bundle", "-o", "model.bundle")
        line(f"Export it with: {command_line('export', id, *as_bundle)}")
    elif document["winner"] is not None:
        name = f"best.{backends.named(document['backend']).engine_suffix}"
        line(f"Export it with: {command_line('export', id, '-o', name)}")
    elif document["state"] == "incomplete":
        line(f"If it is not running, carry on with: {command_line('resume', id)}")
