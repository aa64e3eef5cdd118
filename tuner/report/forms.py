"""Writes a report. Whatever came from the user stays text in each form."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterable, Sequence
from importlib import resources
from pathlib import Path

import jinja2

from routetune.api.result import WORKDIR, SweepRef, find
from routetune.configs.errors import ConfigError
from routetune.configs.values import PathLike
from routetune.report import charts, reasons, text
from routetune.report.evidence import Evidence, gather
from routetune.session.targets import checked_target
from routetune.storage.engines import replacing
from routetune.storage.folder import WorkFolder

_MOST_ROWS = 1000


def html(evidence: Evidence) -> str:
    """The report as one page that loads nothing."""
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: text.printable(value) if isinstance(value, str) else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    template = resources.files("routetune.report").joinpath("report.html").read_text("utf-8")
    effects = evidence.effects
    widest = max((abs(math.log(effect.speedup)) for effect in effects), default=0) or 1
    return environment.from_string(template).render(
        evidence=evidence,
        sweep=evidence.sweep,
        name=Path(evidence.sweep["model"]).name,
        verdict=reasons.verdict(evidence.sweep),
        winner=reasons.winner_of(evidence.sweep),
        scatter=charts.speed_against_loss(evidence),
        spread=charts.distributions(evidence),
        effects=[(effect, 50 * math.log(effect.speedup) / widest) for effect in effects],
        headings=evidence.headings,
        most_rows=_MOST_ROWS,
        charts=charts,
        text=text,
    )


def markdown(evidence: Evidence) -> str:
    """The report as Markdown."""

    def plain(value: object) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$#!@]|:(?=/)|(?<=www)\.", r"\\\g<0>", text.printable(value))

    def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
        lines = (headings, ["---"] * len(headings), *rows)
        return "\n".join(f"| {' | '.join(map(plain, cells))} |" for cells in lines)

    sweep, effects = evidence.sweep, evidence.effects
    blocks = [
        f"# Sweep {sweep['sweep']}: {plain(Path(sweep['model']).name)}",
        *map(plain, reasons.verdict(sweep) + sweep["notes"]),
        table(["Setting", "Value"], evidence.facts.items()),
        "## Each knob's effect",
        table(
            ["Change", "Speed", "Pairs"],
            ([e.change, f"{e.speedup:.2f}×", e.pairs] for e in effects),
        ),
        "## Every route",
        table(evidence.headings, (cells for _, cells in evidence.rows)),
        "## To repeat it",
        "    " + text.printable(evidence.command),
    ]
    return "\n\n".join(blocks) + "\n"


def table(evidence: Evidence) -> str:
    """A row for each trial. What a spreadsheet would take for a formula gets an apostrophe."""
    sweep, output = evidence.sweep, io.StringIO()
    writer, winner = csv.writer(output), reasons.winner_of(sweep)
    figures = ("median_ms", "p99_ms", "throughput_qps", "loss")
    writer.writerow(
        ["sweep", "model", "id", "route", "status", *figures, "engine_sha256", "result", "score"]
    )
    for trial in sweep["trials"]:
        latency = trial["latency_ms"] or {}
        cells = [sweep["sweep"], Path(sweep["model"]).name, trial["id"], text.route(trial["route"])]
        cells += [
            trial["status"],
            latency.get("median"),
            latency.get("p99"),
            trial["throughput_qps"],
        ]
        cells += [
            trial["loss"],
            trial["engine_sha256"],
            reasons.result(trial, winner),
            trial["score"],
        ]
        writer.writerow(_inert(cell) if isinstance(cell, str) else cell for cell in cells)
    return output.getvalue()


def _inert(cell: str) -> str:
    """Some spreadsheets also split at semicolons."""
    return re.sub(r"(^|;)(?=[\s\"]*[=+\-@])", r"\1'", text.printable(cell))


FORMS: dict[str, Callable[[Evidence], str]] = {"html": html, "md": markdown, "csv": table}


def render(sweep: SweepRef, form: str, workdir: PathLike) -> str:
    """A sweep's report in the named form."""
    form = {"markdown": "md", "htm": "html"}.get(form.lower(), form.lower())
    if form not in FORMS:
        raise ConfigError(f"A report cannot be '{form}'. Choose html, md or csv with --format.")
    return FORMS[form](gather(sweep, workdir))


def write_report(
    sweep: SweepRef = None,
    *,
    output: PathLike,
    format: str | None = None,
    workdir: PathLike = WORKDIR,
) -> Path:
    """Write `html`, `md` or `csv`: by default, as the output's name ends."""
    folder = WorkFolder.at(workdir)
    content = render(sweep, format or Path(output).suffix[1:] or "html", workdir)
    with folder.ledger() as ledger:
        target = checked_target(output, find(ledger, sweep), folder)
    with replacing(target) as draft:
        draft.write_text(content, "utf-8", newline="")
    return target
