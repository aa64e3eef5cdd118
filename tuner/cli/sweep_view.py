"""A sweep's summary in the terminal: the short verdict, or all of it."""

import shlex
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import msgspec

from routetune.api.summary.model import Kind, Statement, Summary
from routetune.cli.terminal import Row, command, line, paragraph, table
from routetune.report import tables

Document = dict[str, Any]
CommandLine = Callable[..., str]

_MOST_ROWS = 60
_HEADLINE_STYLES = {None: "bold yellow", "none_eligible": "bold red", "default_stands": "bold"}
_ROW_STYLES = {
    "winner": "bold green",
    "eligible": "",
    "inaccurate": "yellow",
    "duplicate": "dim",
    "pending": "dim",
}
_STYLES = {Kind.WARNING: "bold yellow", Kind.NOTE: "yellow"}


def sweep(document: Document, command_line: CommandLine) -> None:
    """Print the winner, the finals, why the other routes lost, and the next command."""
    summary = _verdict(document, command_line)
    _block(summary.of(Kind.LOSERS, Kind.WARNING, Kind.NOTE), command_line)
    line()
    command("See every route: ", command_line("show", document["sweep"]))
    say(summary.of(Kind.NEXT), command_line)


def whole_sweep(document: Document, command_line: CommandLine) -> None:
    """Print the same, with every route and every detail."""
    summary = _verdict(document, command_line)
    if others := tables.others(summary, _MOST_ROWS):
        line()
        paragraph(f"{others.title}. {others.caption}", "dim")
        _table(others, with_reasons=True)
    advised = [each for each in summary.of(Kind.LOSERS) if each.advice]
    finalists = (row for row in summary.rows if row.final is not None and row.reason)
    reasons = [Statement(Kind.DETAIL, f"#{row.id}: {row.reason}") for row in finalists]
    _block([*reasons, *advised, *summary.of(Kind.WARNING, Kind.NOTE, Kind.DETAIL)], command_line)
    line()
    for topic, value in summary.facts.items():
        paragraph(f"{topic}: {value}", "dim")
    if any(row.kind in ("failed", "crashed", "timed_out") for row in summary.rows):
        line(f"Logs: {Path(document['trials'][0]['log']).parent}", "dim")
    _block(summary.of(Kind.NEXT), command_line)


def say(statements: Iterable[Statement], command_line: CommandLine) -> None:
    """Print each, with the command that it advises."""
    where = shlex.split(command_line())
    for each in statements:
        if each.kind is not Kind.NEXT:
            prefix = "Warning: " if each.kind is Kind.WARNING else ""
            paragraph(prefix + each.text, _STYLES.get(each.kind, ""))
        if each.advice and each.advice.works(where):
            label = f"{each.text}: " if each.kind is Kind.NEXT else "  "
            command(label, command_line(*each.advice.words))


def _verdict(document: Document, command_line: CommandLine) -> Summary:
    summary = msgspec.convert(document["summary"], Summary)
    where = f"{document['backend']} on {document['machine']['hardware']}".removesuffix(" on ")
    paragraph(f"Sweep {document['sweep']}: {summary.model}, {where}", "dim")
    paragraph(summary.headline, _HEADLINE_STYLES.get(document["verdict"], "bold green"))
    for each in summary.of(Kind.SPEED, Kind.ACCURACY):
        paragraph(each.text, indent="  ")
    if finals := tables.finals(summary):
        line()
        _table(finals, with_reasons=False)
    return summary


def _block(statements: list[Statement], command_line: CommandLine) -> None:
    if statements:
        line()
        say(statements, command_line)


def _table(routes: tables.Table, *, with_reasons: bool) -> None:
    rows: list[Row] = []
    for row, figures in routes.rows:
        is_told = with_reasons and row.final is None
        result = tables.outcome(row) if is_told else row.result
        rows.append(([str(row.id), row.route, *figures, result], _ROW_STYLES.get(row.kind, "red")))
    table([">#", "Route", *(f">{title}" for title in routes.figures), "Result"], rows, fitted=True)
    if routes.left_out:
        paragraph(f"--json has the other {routes.left_out:,}.", "dim")
