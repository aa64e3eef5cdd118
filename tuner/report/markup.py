"""Renders a sweep as HTML: whole for a report, or in parts for the service's page."""

import shlex
from collections.abc import Sequence
from importlib import resources
from itertools import islice

import jinja2
from markupsafe import Markup

from routetune.report import charts, effects, facts, layers, reasons, rows, text
from routetune.report.evidence import Evidence

_MOST_ROWS = 1000


def _printable(value: object) -> object:
    is_plain_text = isinstance(value, str) and not isinstance(value, Markup)
    return text.printable(value) if is_plain_text else value


_TEMPLATES = jinja2.Environment(
    loader=jinja2.FunctionLoader(
        lambda name: resources.files("routetune.report").joinpath(name).read_text("utf-8")
    ),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=_printable,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals.update(facts=facts, layers=layers, reasons=reasons, rows=rows, text=text)


def report(evidence: Evidence) -> str:
    """The report as one page that loads nothing."""
    return _TEMPLATES.get_template("report.html").render(
        _evidence(evidence), verdict=reasons.verdict(evidence.sweep), go_on=go_on(evidence)
    )


def verdict_part(evidence: Evidence, lines: Sequence[str]) -> str:
    """A verdict's lines, with the winner's figures and every note."""
    return _TEMPLATES.get_template("verdict.html").render(sweep=evidence.sweep, verdict=lines)


def evidence_part(evidence: Evidence) -> str:
    """All that a report shows below its verdict."""
    return _TEMPLATES.get_template("evidence.html").render(_evidence(evidence))


def go_on(evidence: Evidence) -> str | None:
    """The command that takes a stopped search further."""
    limit = reasons.wider_limit(evidence.sweep)
    return shlex.join(["tune", "resume", evidence.sweep["sweep"], *limit]) if limit else None


def _evidence(evidence: Evidence) -> dict[str, object]:
    return {
        "evidence": evidence,
        "sweep": evidence.sweep,
        "routes": list(islice(rows.rows(evidence.sweep), _MOST_ROWS)),
        "scatter": charts.speed_against_loss(evidence.sweep),
        "spread": charts.distributions(evidence),
        "effects": charts.effect_bars(effects.effects(evidence.sweep)[:_MOST_ROWS]),
        "about_effects": effects.EXPLANATION,
    }
