"""Writes a report. Whatever came from the user stays text in each form."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from routetune.api import wording
from routetune.api.result import WORKDIR, SweepRef, find
from routetune.api.summary.model import Kind
from routetune.configs.atomic import replacing
from routetune.configs.errors import ConfigError
from routetune.configs.values import PathLike
from routetune.report import layers, markup, tables
from routetune.report.evidence import Evidence, gather
from routetune.session.targets import checked_target
from routetune.storage.folder import WorkFolder

_COLUMNS = (
    *("sweep", "model", "id", "route", "status", "median_ms", "p99_ms", "throughput_qps", "loss"),
    *("engine_sha256", "result", "timed_in", "measured_median_ms", "score"),
)
_MOST_ROWS = 1000


def markdown(evidence: Evidence) -> str:
    """The report as Markdown."""

    def plain(value: object) -> str:
        return re.sub(
            r"[\\`*_\[\]<>|&~$#!@]|:(?=/)|(?<=www)\.", r"\\\g<0>", wording.printable(value)
        )

    def table(headings: Sequence[str], body: Iterable[Sequence[object]]) -> str:
        lines = (headings, ["---"] * len(headings), *body)
        return "\n".join(f"| {' | '.join(map(plain, cells))} |" for cells in lines)

    def said(*kinds: Kind) -> list[str]:
        return [plain(each.text) for each in summary.of(*kinds)]

    summary = evidence.summary
    blocks = [
        f"# Sweep {evidence.sweep['sweep']}: {plain(evidence.name)}",
        plain(summary.headline),
        *said(Kind.SPEED, Kind.ACCURACY),
        *(f"Warning: {each}" for each in said(Kind.WARNING)),
        *said(Kind.LOSERS, Kind.NOTE),
        table(["Setting", "Value"], {"Date": evidence.date, **summary.facts}.items()),
    ]
    for each in tables.both(summary, _MOST_ROWS):
        cells = ([row.id, row.route, *figures, tables.outcome(row)] for row, figures in each.rows)
        blocks += [f"## {each.title}", each.caption]
        blocks.append(table(["#", "Route", *each.figures, "Result"], cells))
        blocks.append(f"The CSV report has the other {each.left_out:,}." if each.left_out else "")
    if details := said(Kind.DETAIL):
        blocks += ["## Details", *details]
    if evidence.usage:
        blocks += ["## To run the engine as it was measured", *map(plain, evidence.usage)]
    if profile := evidence.profile:
        slowest = ([layer.name, *layer.figures] for layer in layers.slowest(profile))
        blocks += ["## The winner's layers", *map(plain, layers.summary(profile))]
        blocks.append(table(["Layer", *layers.HEADINGS], slowest))
    blocks.append("## Next" if evidence.commands else "")
    for label, command in evidence.commands:
        blocks += [plain(label), "    " + wording.printable(command)]
    blocks += ["## To repeat it", "    " + wording.printable(evidence.command)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def table(evidence: Evidence) -> str:
    """A row for each trial. What a spreadsheet would take for a formula gets an apostrophe."""
    sweep = evidence.sweep
    results = {row.id: tables.outcome(row) for row in evidence.summary.rows}
    output = io.StringIO()
    writer = csv.DictWriter(output, _COLUMNS, extrasaction="ignore")
    writer.writeheader()
    for trial in sweep["trials"]:
        cells = {
            **trial,
            **(trial["comparable"] or {}),
            "sweep": sweep["sweep"],
            "model": evidence.name,
            "route": wording.route(trial["route"]),
            "result": results[trial["id"]],
            "measured_median_ms": (trial["latency_ms"] or {}).get("median"),
        }
        writer.writerow({k: _inert(v) if isinstance(v, str) else v for k, v in cells.items()})
    return output.getvalue()


def _inert(cell: str) -> str:
    """Some spreadsheets also split at semicolons."""
    return re.sub(r"(^|;)(?=[\s\"]*[=+\-@])", r"\1'", wording.printable(cell))


FORMS: dict[str, Callable[[Evidence], str]] = {"html": markup.report, "md": markdown, "csv": table}


def render(
    sweep: SweepRef, form: str, workdir: PathLike, where: tuple[str, ...] | None = None
) -> str:
    """A sweep's report in the named form. `where` is as `gather` takes it."""
    form = {"markdown": "md", "htm": "html"}.get(form.lower(), form.lower())
    if form not in FORMS:
        raise ConfigError(f"A report cannot be '{form}'. Choose html, md or csv with --format.")
    folder = WorkFolder.at(workdir)
    with folder.ledger() as ledger:
        return FORMS[form](gather(folder, ledger, sweep, where))


def write_report(
    sweep: SweepRef = None,
    *,
    output: PathLike,
    format: str | None = None,
    workdir: PathLike = WORKDIR,
) -> Path:
    """Write `html`, `md` or `csv`: by default, as the output's name ends."""
    folder = WorkFolder.at(workdir)
    where = () if str(workdir) == WORKDIR else ("--workdir", str(workdir))
    content = render(sweep, format or Path(output).suffix[1:] or "html", workdir, where)
    with folder.ledger() as ledger:
        target = checked_target(output, find(ledger, sweep), folder)
    with replacing(target) as draft:
        draft.write_text(content, "utf-8", newline="")
    return target
