"""Writes a report. Whatever came from the user stays text in each form."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from routetune.api.result import WORKDIR, SweepRef, find
from routetune.configs.atomic import replacing
from routetune.configs.errors import ConfigError
from routetune.configs.values import PathLike
from routetune.report import effects, facts, layers, markup, reasons, rows, text
from routetune.report.evidence import Evidence, gather
from routetune.session.targets import checked_target
from routetune.storage.folder import WorkFolder

_COLUMNS = (
    *("sweep", "model", "id", "route", "status", "median_ms", "p99_ms", "throughput_qps", "loss"),
    *("engine_sha256", "result", "timed_in", "measured_median_ms", "score"),
)


def markdown(evidence: Evidence) -> str:
    """The report as Markdown."""

    def plain(value: object) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$#!@]|:(?=/)|(?<=www)\.", r"\\\g<0>", text.printable(value))

    def table(headings: Sequence[str], body: Iterable[Sequence[object]]) -> str:
        lines = (headings, ["---"] * len(headings), *body)
        return "\n".join(f"| {' | '.join(map(plain, cells))} |" for cells in lines)

    sweep = evidence.sweep
    blocks = [
        f"# Sweep {sweep['sweep']}: {plain(evidence.name)}",
        *map(plain, [*reasons.verdict(sweep), *facts.measurements(sweep), *sweep["notes"]]),
        table(["Setting", "Value"], {"Date": facts.date(sweep), **facts.request(sweep)}.items()),
        "## Every route",
        table(["#", "Route", *rows.headings(sweep), "Result"], (r.cells for r in rows.rows(sweep))),
        plain(rows.key(sweep) or ""),
    ]
    if evidence.usage:
        blocks += ["## To run the engine as it was measured", *map(plain, evidence.usage)]
    if found := effects.effects(sweep):
        cells = ([e.change, f"{e.speedup:.2f}×", len(e.by_pair), e.spread] for e in found)
        blocks += ["## Each knob's effect", effects.EXPLANATION]
        blocks.append(table(["Change", "Speed", "Pairs", "Over all pairs"], cells))
    if slowest := layers.slowest(evidence):
        blocks += ["## The winner's layers", *map(plain, layers.summary(evidence))]
        blocks.append(table(["Layer", *layers.HEADINGS], ([r.name, *r.figures] for r in slowest)))
    if go_on := markup.go_on(evidence):
        blocks += ["## To go on", f"    {go_on}"]
    blocks += ["## To repeat it", "    " + text.printable(evidence.command)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def table(evidence: Evidence) -> str:
    """A row for each trial. What a spreadsheet would take for a formula gets an apostrophe."""
    sweep = evidence.sweep
    winner = reasons.winner_of(sweep)
    output = io.StringIO()
    writer = csv.DictWriter(output, _COLUMNS, extrasaction="ignore")
    writer.writeheader()
    for trial in sweep["trials"]:
        cells = {
            **trial,
            **(trial["comparable"] or {}),
            "sweep": sweep["sweep"],
            "model": evidence.name,
            "route": text.route(trial["route"]),
            "result": rows.result(trial, winner, sweep),
            "measured_median_ms": (trial["latency_ms"] or {}).get("median"),
        }
        writer.writerow({k: _inert(v) if isinstance(v, str) else v for k, v in cells.items()})
    return output.getvalue()


def _inert(cell: str) -> str:
    """Some spreadsheets also split at semicolons."""
    return re.sub(r"(^|;)(?=[\s\"]*[=+\-@])", r"\1'", text.printable(cell))


FORMS: dict[str, Callable[[Evidence], str]] = {"html": markup.report, "md": markdown, "csv": table}


def render(sweep: SweepRef, form: str, workdir: PathLike) -> str:
    """A sweep's report in the named form."""
    form = {"markdown": "md", "htm": "html"}.get(form.lower(), form.lower())
    if form not in FORMS:
        raise ConfigError(f"A report cannot be '{form}'. Choose html, md or csv with --format.")
    folder = WorkFolder.at(workdir)
    with folder.ledger() as ledger:
        return FORMS[form](gather(folder, ledger, sweep))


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
