"""The documents of `list`, `compare`, `remove` and `clean`, for people."""

import msgspec
from rich.filesize import decimal

from routetune.api import wording
from routetune.api.summary.model import Kind, Statement
from routetune.cli.sweep_view import CommandLine, Document, say
from routetune.cli.terminal import Row, line, paragraph, table


def sweeps(document: Document, command_line: CommandLine) -> None:
    """Print a row for each sweep."""
    if not document["sweeps"]:
        line(f"No sweeps yet. Start one with: {command_line('sweep', 'model.onnx')}")
        return

    def row(each: Document) -> Row:
        cells = [
            each["sweep"],
            each["created"][:16].replace("T", " "),
            each["model_name"],
            each["backend"],
            str(each["trials"]),
            wording.figure(each["latency_ms"]),
            f"{each['speedup']['estimate']:.2f}×" if each["speedup"] else "-",
            decimal(each["disk_bytes"]),
            "running" if each["running"] else (each["verdict"] or each["state"]).replace("_", " "),
        ]
        return cells, ""

    about = ["Sweep", "Started (UTC)", "Model", "Back end"]
    figures = [">Trials", ">Winner ms", ">Over default", ">Disk"]
    table([*about, *figures, "Result"], map(row, document["sweeps"]))


def comparison(document: Document, command_line: CommandLine) -> None:
    """Print which of two engines is faster and which more accurate, and then both."""
    headline, *rest = msgspec.convert(document["summary"], list[Statement])
    winner, other = document["winner"], document["against"]
    measure, written = (
        ("loss", wording.loss) if winner["score"] is None else ("score", wording.figure)
    )

    def row(source: str | None, side: Document) -> Row:
        name = ": ".join(filter(None, (source, wording.brief_route(side["route"]))))
        figures = (*side["latency_ms"].values(), side["throughput_qps"] * (side["batch"] or 1))
        return [name, *map(wording.figure, figures), written(side[measure])], ""

    paragraph(headline.text, "bold")
    for each in (each for each in rest if each.kind in (Kind.SPEED, Kind.ACCURACY)):
        paragraph(each.text, indent="  ")
    line()
    rate = ">Samples/s" if winner["batch"] else ">Calls/s"
    ours = document["baseline"] and f"sweep {document['sweep']}"
    rows = [row(ours, winner), row(document["baseline"], other)]
    table(["Route", ">ms", ">p99 ms", rate, f">{measure.title()}"], rows, fitted=True)
    remarks = [each for each in rest if each.kind in (Kind.WARNING, Kind.NOTE)]
    if remarks or document["baseline"]:
        line()
    say(remarks, command_line)
    if document["baseline"] and not document["regressions"]:
        line("No regression.", "bold green")


def removed(document: Document, command_line: CommandLine) -> None:
    """Print which sweeps went, and how much space that freed."""
    remove, free = ("Would remove", "Would free") if document["dry_run"] else ("Removed", "Freed")
    if ids := document["removed"]:
        line(f"{remove} {wording.count(len(ids), 'sweep')}: {', '.join(ids)}")
    if ids := document["spared"]:
        line(f"Spared, since they are running or queued: {', '.join(ids)}", "yellow")
    line(f"{free} {decimal(document['freed_bytes'])}.", "bold")
