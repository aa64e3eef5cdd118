"""One sweep as the page shows it. The words and the charts are the report's own."""

import time
from typing import Any

from routetune.evaluators import backends
from routetune.report import facts, markup, reasons, rows, text
from routetune.report.evidence import Evidence
from routetune.report.reasons import Document


def view_document(evidence: Evidence, queue: Document | None, *, is_own: bool) -> dict[str, Any]:
    """Its markup is escaped already. `is_own` says whether this server can resume it."""
    sweep = evidence.sweep
    winner = reasons.winner_of(sweep)
    limit = reasons.wider_limit(sweep)
    return {
        "sweep": sweep["sweep"],
        "name": text.printable(evidence.name),
        "date": facts.date(sweep),
        "state": sweep["state"],
        "queue": queue,
        "activity": _activity(sweep, queue),
        "is_own": is_own,
        "is_doubtful": reasons.is_doubtful(sweep),
        "engine_suffix": backends.named(sweep["backend"]).engine_suffix if winner else None,
        "wider_limit": {"name": sweep["stopped_by"], "value": limit[1]} if limit else None,
        "verdict_html": markup.verdict_part(evidence, _verdict(sweep, queue)),
        "evidence_html": markup.evidence_part(evidence),
        "median_ms": winner["latency_ms"]["median"] if winner else None,
        "outcome": _outcome(sweep, queue),
        "request": facts.request(sweep),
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


def _verdict(sweep: Document, queue: Document | None) -> list[str]:
    phase = queue["phase"] if queue else None
    if sweep["state"] == "complete":
        return reasons.verdict(sweep)
    if phase == "cancelled":
        return ["This sweep was cancelled, so there is no winner. Finished trials are kept."]
    if phase == "failed":
        return ["This sweep stopped on an error, so there is no winner. Finished trials are kept."]
    lines = reasons.verdict(sweep)
    if best := next((row for row in rows.rows(sweep) if row.kind == "eligible"), None):
        lines.append(f"Best so far: {best.route}, {best.figures[0]} ms in screening.")
    return lines


def _outcome(sweep: Document, queue: Document | None) -> dict[str, str]:
    """The figures by which two sweeps are set side by side."""
    outcome = {"Verdict": _verdict(sweep, queue)[0]}
    if winner := next((row for row in rows.rows(sweep) if row.kind == "winner"), None):
        outcome |= dict(zip(rows.headings(sweep), winner.figures, strict=True))
    if sweep["speedup"]:
        outcome["Over its default route"] = f"{sweep['speedup']['estimate']:.2f}×"
    outcome["Trials"] = f"{len(sweep['trials']):,}"
    if warnings := sweep["warnings"]:
        outcome["Warnings"] = text.printable(" ".join(warnings))
    return outcome
