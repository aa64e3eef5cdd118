"""Who won, and why each other route lost, from a sweep's JSON."""

from typing import Any

from routetune.evaluators import backends
from routetune.report import text

Document = dict[str, Any]

_ORDER = ("eligible", "inaccurate", "failed", "crashed", "timed_out", "duplicate", "pending")


def winner_of(document: Document) -> Document | None:
    """The winning trial, if there is one."""
    return next((t for t in document["trials"] if t["id"] == document["winner"]), None)


def ranked(document: Document) -> list[Document]:
    """The trials in the order in which they are shown: the winner, then the nearest to it."""

    def place(trial: Document) -> tuple[bool, int, float, int]:
        is_loser = trial["id"] != document["winner"]
        return is_loser, _ORDER.index(trial["status"]), trial["cost"] or float("inf"), trial["id"]

    return sorted(document["trials"], key=place)


def verdict(document: Document) -> list[str]:
    """A headline, and what follows from it."""
    winner, speedup = winner_of(document), document["speedup"]
    if document["state"] == "incomplete":
        return ["This sweep has not finished, so there is no winner yet."]
    if winner is None:
        return ["No engine is eligible.", *_next_step(document)]
    if document["verdict"] == "default_stands":
        return ["The default route stands: no route beat it by a real 1% or more."]
    lines = [f"Winner: {text.route(winner['route'])}"]
    if document["verdict"] == "default_ineligible":
        lines.append("The default route is not eligible, so this is the best route that is.")
    if speedup:
        lines.append(
            f"{speedup['estimate']:.2f}× the default route's speed ({text.interval(speedup)}, "
            f"{document['rounds']} rounds)"
        )
    return lines


def _next_step(document: Document) -> list[str]:
    trials = document["trials"]
    if document["frontier"]:
        return ["If a larger loss will do, `tune select --threshold` chooses again."]
    if not any(trial["engine_sha256"] for trial in trials):
        return list(backends.named(document["backend"]).advice_if_nothing_builds)
    return []


def result(trial: Document, winner: Document | None) -> str:
    """Why a trial won or lost, in a few words."""
    notes = "".join(f"; {note}" for note in trial.get("notes", ()))
    if trial is winner:
        return f"winner{notes}"
    if trial["status"] != "eligible":
        return ": ".join(filter(None, (trial["status"].replace("_", " "), trial["reason"]))) + notes
    if winner is None:
        return f"eligible{notes}"
    mine, theirs = ((t["finals"] or {}).get("speedup") for t in (trial, winner))
    ratio = (
        theirs["estimate"] / mine["estimate"] if mine and theirs else trial["cost"] / winner["cost"]
    )
    if ratio >= 1.01:
        return (f"{ratio:.2f}× slower" if ratio >= 1.5 else f"{ratio - 1:.0%} slower") + notes
    return ("no real gain in the finals" if trial["finals"] else "no clear gain") + notes
