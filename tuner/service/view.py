"""One sweep as the page shows it. The words and the charts are the report's own."""

import time
from dataclasses import replace
from typing import Any
from urllib.parse import urlencode

from routetune.api import wording
from routetune.api.documents import Document
from routetune.api.summary.model import Advice, Kind, Statement, Summary
from routetune.evaluators import backends
from routetune.report import markup
from routetune.report.evidence import Evidence
from routetune.storage.queue import ACTIVE, Phase

_ELSEWHERE = (
    "It was started from the command line, and only there can it go on. “Start again” begins a new "
    "sweep here, with the same settings."
)


def view_document(
    evidence: Evidence, queue: Document | None, *, is_own: bool, is_running: bool
) -> dict[str, Any]:
    """Its markup is escaped already. `is_own` says whether this server can resume it."""
    sweep, summary = evidence.sweep, _as_queued(evidence, queue, is_running)
    is_queued = queue is not None and queue["phase"] in ACTIVE
    activity = _activity(sweep, queue if is_queued else None) if is_queued or is_running else None
    resume = None if activity else _resume(summary)
    return {
        "sweep": sweep["sweep"],
        "name": wording.printable(evidence.name),
        "date": evidence.date,
        "state": sweep["state"],
        "queue": queue,
        "activity": activity,
        "can_cancel": is_queued,
        "resume": resume if is_own else None,
        "elsewhere": _ELSEWHERE if resume and not is_own else None,
        "links": _links(summary, sweep),
        **_downloads(summary, sweep, is_final=not (resume or activity)),
        "verdict_html": markup.verdict_part(replace(evidence, summary=summary)),
        "evidence_html": markup.evidence_part(evidence),
        "facts": {"Model": wording.printable(evidence.name), "Date": evidence.date}
        | _facts(summary),
    }


def _activity(sweep: Document, queue: Document | None) -> dict[str, Any]:
    """The phase, the count and the time left. Only the queue's own process tells the last."""
    done = sum(trial["status"] != "pending" for trial in sweep["trials"])
    tally = f"{wording.count(done, 'route')} done"
    if queue is None:
        doing = "It is running from the command line"
        return {"doing": doing, "done": done, "total": None, "tally": tally}
    if queue["phase"] == Phase.QUEUED:
        doing = f"Queued, with {queue['ahead']:,} ahead of it"
        return {"doing": doing, "done": done, "total": None, "tally": ""}
    progress = queue["progress"] or {"doing": "Starting", "total": None, "remaining_s": None}
    if total := progress["total"] and max(done, progress["total"]):
        tally = f"{done} of {wording.count(total, 'route')} done"
    if progress["remaining_s"] is not None:
        left_s = progress["remaining_s"] - (time.time() - progress["as_of"])
        estimate = f"{'about' if total else 'at least'} {wording.duration(left_s)} left"
        tally += f", {estimate if left_s >= 1 else 'taking longer than expected'}"
    else:
        tally += ". The time left shows once the first routes are timed"
    doing = wording.printable(progress["doing"])
    return {"doing": doing, "done": done, "total": total, "tally": tally}


def _as_queued(evidence: Evidence, queue: Document | None, is_running: bool) -> Summary:
    """The summary, with what only the queue knows of a sweep that has no result."""
    summary, phase = evidence.summary, queue["phase"] if queue and not is_running else None
    if evidence.sweep["state"] == "complete":
        return summary
    if ending := {"cancelled": "was cancelled", "failed": "stopped on an error"}.get(phase or ""):
        headline = f"This sweep {ending}, so there is no winner. Finished trials are kept."
        return replace(summary, headline=headline)
    if best := next((row for row in summary.rows if row.kind == "eligible"), None):
        figure = f"{wording.figure(best.screened)} {summary.unit}"
        said = Statement(Kind.SPEED, f"Best so far: {best.route}, {figure} in screening.")
        return replace(summary, statements=[said, *summary.statements])
    return summary


def _options(advice: Advice) -> dict[str, str]:
    """Its flags, as the form names them."""
    return {flag.lstrip("-").replace("-", "_"): value for flag, value in advice.options.items()}


def _resume(summary: Summary) -> dict[str, Any] | None:
    """None unless the verdict advises it. Its `limit` is the one to raise, if any."""
    advised = [_options(advice) for advice in summary.advice if advice.verb == "resume"]
    limits = ({"name": name, "value": value} for each in advised for name, value in each.items())
    return {"limit": next(limits, None)} if advised else None


def _links(summary: Summary, sweep: Document) -> list[dict[str, str]]:
    """The advice that leads to another view. The page chooses again by starting again."""
    links = [
        {
            "text": f"{each.text}: start again with that bound",
            "address": f"new/{sweep['sweep']}?{urlencode(_options(each.advice))}",
        }
        for each in summary.statements
        if each.advice and each.advice.verb == "select"
    ]
    parts = (part for part in sweep["parts"] if part["sweep"])
    return links + [{"text": f"The {p['name']}'s own sweep", "address": p["sweep"]} for p in parts]


def _downloads(summary: Summary, sweep: Document, *, is_final: bool) -> dict[str, Any]:
    """What can be downloaded, and which of those to take if nothing speaks against it."""
    if summary.winner is None:
        return {"downloads": [], "advised_download": None, "engine_suffix": None}
    exports = (_options(advice) for advice in summary.advice if advice.verb == "export")
    advised = next(exports, {}).get("format", "engine")
    return {
        "downloads": ["bundle"] if sweep["parts"] else ["engine", "bundle"],
        "advised_download": advised if is_final and not summary.is_doubtful else None,
        "engine_suffix": backends.named(sweep["backend"]).engine_suffix,
    }


def _facts(summary: Summary) -> dict[str, str]:
    """What to set beside another sweep's. Times and scores are left to a real comparison."""
    facts = {"Verdict": summary.headline, "Trials": f"{len(summary.rows):,}"}
    if warnings := summary.of(Kind.WARNING):
        facts["Warnings"] = wording.printable(" ".join(each.text for each in warnings))
    return facts | summary.facts
