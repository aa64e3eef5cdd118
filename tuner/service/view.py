"""One sweep as the page shows it. The words and the charts are the report's own."""

import time
from dataclasses import replace
from typing import Any

from routetune.api.documents import Document
from routetune.api.summary.model import Kind, Statement, Summary
from routetune.evaluators import backends
from routetune.report import markup, tables, text
from routetune.report.evidence import Evidence


def view_document(evidence: Evidence, queue: Document | None, *, is_own: bool) -> dict[str, Any]:
    """Its markup is escaped already. `is_own` says whether this server can resume it."""
    sweep = evidence.sweep
    summary = _as_queued(evidence, queue)
    winner = next((trial for trial in sweep["trials"] if trial["id"] == sweep["winner"]), None)
    resumes = (advice for advice in summary.advice if advice.verb == "resume")
    limit = next((value for advice in resumes for value in advice.options.values()), None)
    return {
        "sweep": sweep["sweep"],
        "name": text.printable(evidence.name),
        "date": evidence.date,
        "state": sweep["state"],
        "queue": queue,
        "activity": _activity(sweep, queue),
        "is_own": is_own,
        "is_doubtful": summary.is_doubtful,
        "engine_suffix": backends.named(sweep["backend"]).engine_suffix if winner else None,
        "wider_limit": {"name": sweep["stopped_by"], "value": limit} if limit else None,
        "verdict_html": markup.verdict_part(replace(evidence, summary=summary)),
        "evidence_html": markup.evidence_part(evidence),
        "median_ms": winner["latency_ms"]["median"] if winner else None,
        "outcome": _outcome(summary),
        "request": summary.facts,
    }


def _activity(sweep: Document, queue: Document | None) -> dict[str, Any] | None:
    """The phase, the count and the time left, while it is in the queue."""
    if queue is None or queue["phase"] not in ("queued", "running"):
        return None
    done = sum(trial["status"] != "pending" for trial in sweep["trials"])
    if queue["phase"] == "queued":
        doing = f"Queued, behind {text.count(queue['ahead'], 'sweep')}"
        return {"doing": doing, "done": done, "total": None, "tally": ""}
    progress = queue["progress"] or {"doing": "Starting", "total": None, "remaining_s": None}
    total = progress["total"] and max(done, progress["total"])
    tally = f"{done} of {text.count(total, 'route')}" if total else text.count(done, "route")
    tally += " done"
    if progress["remaining_s"] is not None:
        left_s = progress["remaining_s"] - (time.time() - progress["as_of"])
        estimate = f"{'about' if total else 'at least'} {text.duration(left_s)} left"
        tally += f", {estimate if left_s >= 1 else 'taking longer than expected'}"
    else:
        tally += ". The time left shows once the first routes are timed"
    return {
        "doing": text.printable(progress["doing"]),
        "done": done,
        "total": total,
        "tally": tally,
    }


def _as_queued(evidence: Evidence, queue: Document | None) -> Summary:
    """The summary, with what only the queue knows of a sweep that has no result."""
    summary, phase = evidence.summary, queue["phase"] if queue else None
    if evidence.sweep["state"] == "complete":
        return summary
    if ending := {"cancelled": "was cancelled", "failed": "stopped on an error"}.get(phase or ""):
        headline = f"This sweep {ending}, so there is no winner. Finished trials are kept."
        return replace(summary, headline=headline)
    if best := next((row for row in summary.rows if row.kind == "eligible"), None):
        said = (
            f"Best so far: {best.route}, {text.figure(best.screened)} {summary.unit} in screening."
        )
        return replace(summary, statements=[Statement(Kind.SPEED, said), *summary.statements])
    return summary


def _outcome(summary: Summary) -> dict[str, str]:
    """The figures by which two sweeps are set side by side."""
    outcome = {"Verdict": summary.headline}
    if finals := tables.finals(summary):
        outcome |= dict(zip(finals.figures, finals.rows[0][1], strict=True))
    if summary.speedup:
        outcome["Over its default route"] = text.times(summary.speedup.estimate)
    outcome["Trials"] = f"{len(summary.rows):,}"
    if warnings := summary.of(Kind.WARNING):
        outcome["Warnings"] = text.printable(" ".join(each.text for each in warnings))
    return outcome
