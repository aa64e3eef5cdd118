"""Renders a sweep as HTML: whole for a report, or in parts for the service's page."""

from importlib import resources

import jinja2
from markupsafe import Markup

from routetune.api import wording
from routetune.api.summary.model import Kind
from routetune.report import charts, layers, tables
from routetune.report.evidence import Evidence

_MOST_ROWS = 1000


def _printable(value: object) -> object:
    is_plain_text = isinstance(value, str) and not isinstance(value, Markup)
    return wording.printable(value) if is_plain_text else value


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
_TEMPLATES.globals.update(Kind=Kind, layers=layers, outcome=tables.outcome, wording=wording)


def report(evidence: Evidence) -> str:
    """The report as one page that loads nothing."""
    return _TEMPLATES.get_template("report.html").render(_evidence(evidence))


def verdict_part(evidence: Evidence) -> str:
    """The short verdict. It holds no command."""
    return _TEMPLATES.get_template("verdict.html").render(summary=evidence.summary)


def evidence_part(evidence: Evidence) -> str:
    """All that a report shows between its verdict and its commands."""
    return _TEMPLATES.get_template("evidence.html").render(_evidence(evidence))


def _evidence(evidence: Evidence) -> dict[str, object]:
    return {
        "evidence": evidence,
        "summary": evidence.summary,
        "tables": tables.both(evidence.summary, _MOST_ROWS),
        "scatter": charts.speed_against_loss(evidence),
        "spread": charts.distributions(evidence),
    }
