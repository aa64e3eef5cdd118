"""The documents of `list`, `compare`, `remove` and `clean`, for people."""

from pathlib import Path

from rich.filesize import decimal

from routetune.cli.sweep_view import CommandLine, Document
from routetune.cli.terminal import Row, line, table
from routetune.report import text

_VERDICTS = {
    "faster": "is faster",
    "slower": "is slower",
    "no_difference": "shows no real difference",
}


def sweeps(document: Document, command_line: CommandLine) -> None:
    """Print a row for each sweep."""
    if not document["sweeps"]:
        line(f"No sweeps yet. Start one with: {command_line('sweep', 'model.onnx')}")
        return

    def row(each: Document) -> Row:
        cells = [
            each["sweep"],
            each["created"][:16].replace("T", " "),
            Path(each["model"]).name,
            each["backend"],
            str(each["trials"]),
            text.figure(each["latency_ms"]),
            f"{each['speedup']['estimate']:.2f}×" if each["speedup"] else "-",
            decimal(each["disk_bytes"]),
            (each["verdict"] or each["state"]).replace("_", " "),
        ]
        return cells, ""

    about = ["Sweep", "Started (UTC)", "Model", "Back end"]
    figures = [">Trials", ">Winner ms", ">Over default", ">Disk"]
    table([*about, *figures, "Result"], map(row, document["sweeps"]))


def comparison(document: Document, command_line: CommandLine) -> None:
    """Print two engines side by side, which is faster, and any regression."""
    winner, other, speedup = document["winner"], document["against"], document["speedup"]
    other_name = text.route(other["route"])
    if document["baseline"]:
        other_name = f"{document['baseline']} ({other_name})"
    measure, written = ("loss", text.loss) if winner["score"] is None else ("score", text.figure)

    def row(name: str, side: Document) -> Row:
        figures = (*side["latency_ms"].values(), side["end_to_end_ms"], side["throughput_qps"])
        return [name, *map(text.figure, figures), written(side[measure])], ""

    table(
        ["Route", ">ms", ">p99 ms", ">With copies", ">Calls/s", f">{measure.title()}"],
        [row(text.route(winner["route"]), winner), row(other_name, other)],
    )
    line()
    line(
        f"The winner {_VERDICTS[document['verdict']]}: {speedup['estimate']:.2f}× the speed of "
        f"{other_name} ({text.interval(speedup)}, {document['rounds']} rounds)",
        "bold",
    )
    if other["reason"]:
        line(f"{other_name} fails the gate: {other['reason']}", "yellow")
    for regression in document["regressions"]:
        line(f"Regression: {regression}.", "bold red")
    if document["baseline"] and not document["regressions"]:
        line("No regression.", "bold green")
    for note in document["notes"]:
        line(f"Note: {note}", "dim")


def removed(document: Document, command_line: CommandLine) -> None:
    """Print which sweeps went, and how much space that freed."""
    remove, free = ("Would remove", "Would free") if document["dry_run"] else ("Removed", "Freed")
    if ids := document["removed"]:
        line(f"{remove} {text.count(len(ids), 'sweep')}: {', '.join(ids)}")
    if ids := document["spared"]:
        line(f"Spared, since they are running or queued: {', '.join(ids)}", "yellow")
    line(f"{free} {decimal(document['freed_bytes'])}.", "bold")
