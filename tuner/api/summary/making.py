"""Puts a summary together."""

from routetune.api.summary import accuracy, advice, losers, notes, request, rows, speed
from routetune.api.summary.measured import Measured
from routetune.api.summary.model import Summary
from routetune.storage.sweep_record import Verdict


def summarise(measured: Measured, untried: advice.Untried | None) -> Summary:
    """All that is said of a sweep, as it stands."""
    sweep, finals = measured.sweep, measured.finals
    statements = [
        *speed.statements(measured),
        *accuracy.statements(measured),
        *losers.statements(measured),
        *notes.statements(measured),
        *advice.statements(measured, untried),
    ]
    is_faster = finals and finals.verdict is Verdict.FASTER
    return Summary(
        sweep.model_name,
        speed.headline(measured),
        (finals.request_speedup or finals.speedup) if finals and is_faster else None,
        statements,
        measured.unit,
        sweep.criteria.score_name if sweep.criteria else None,
        rows.rows(measured),
        request.facts(measured),
    )
