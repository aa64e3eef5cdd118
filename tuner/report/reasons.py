"""Who won, and why each other route lost, from a sweep's JSON."""

from typing import Any

from routetune.evaluators import backends
from routetune.report import text

Document = dict[str, Any]

_WORTH_TELLING = 1.05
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
    winner = winner_of(document)
    if document["state"] == "incomplete":
        return ["This sweep has not finished, so there is no winner yet."]
    if winner is None:
        return ["No engine is eligible.", *_next_step(document), *_unproven_gain(document, None)]
    return [*_speed(document, winner), *_accuracy(winner), *_unproven_gain(document, winner)]


def _speed(document: Document, winner: Document) -> list[str]:
    displaced = next((t for t in document["trials"] if t["id"] == document["displaced"]), None)
    by_accuracy = []
    if displaced:
        by_accuracy.append(
            f"{text.route(displaced['route'])} is at most 2% faster, and less accurate: its loss "
            f"is {text.loss(displaced['loss'])} against {text.loss(winner['loss'])}."
        )
    if document["verdict"] == "default_stands":
        why = "" if displaced else ": no route beat it by a real 1% or more"
        return [f"The default route stands{why}.", *by_accuracy]
    lines = [f"Winner: {text.route(winner['route'])}"]
    if document["verdict"] == "default_ineligible":
        lines.append("The default route is not eligible, so this is the best route that is.")
    if speedup := document["speedup"]:
        lines.append(
            f"{speedup['estimate']:.2f}× the default route's speed ({text.interval(speedup)}, "
            f"{document['rounds']} rounds)"
        )
    return lines + by_accuracy


def _accuracy(winner: Document) -> list[str]:
    """What the gate found of the winner, and what it could not show."""
    lines = []
    if score := winner.get("score_detail"):
        lines.append(f"Its {score['summary']}")
    if held_out := winner.get("held_out"):
        on_its_own = held_out.get("score_detail")
        figure = on_its_own["summary"] if on_its_own else f"loss {text.loss(held_out['loss'])}"
        lines.append(f"On samples held out from its repair: {figure}")
    elif winner.get("repair", {}).get("nodes"):
        lines.append("No sample was held out from its repair. Give more with --inputs.")
    if score and score["doubt"]:
        lines.append(score["doubt"])
    if "calibrated_on_generated" in winner:
        lines.append(
            "It was calibrated on generated samples, so it may be wrong on real ones. Give real "
            "ones with --inputs."
        )
    return lines


def _unproven_gain(document: Document, winner: Document | None) -> list[str]:
    """What the fastest route that only real samples could let win would gain."""
    unproven = [
        trial
        for trial in document["trials"]
        if trial.get("calibrated_on_generated") == {"may_win": False} and trial["cost"]
    ]
    if not unproven:
        return []
    fastest = min(unproven, key=lambda trial: trial["cost"])
    route = text.route(fastest["route"])
    advice = "Calibrated on generated samples, it cannot win. Give real ones with --inputs."
    if winner is None:
        return [f"{route} was built too. {advice}"]
    gain = winner["cost"] / fastest["cost"]
    if gain < _WORTH_TELLING:
        return []
    return [f"{route} could be about {gain:.1f}× as fast again, if it is accurate. {advice}"]


def _next_step(document: Document) -> list[str]:
    trials = document["trials"]
    if document["frontier"]:
        select = text.select_command(document.get("gate", {}))
        return [f"If a larger loss will do, {select} chooses again."]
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
