"""A sweep's verdict in words, from its JSON: who won, and what that does not show."""

from typing import Any

from routetune.evaluators import backends
from routetune.evaluators.errors import some
from routetune.report import text
from routetune.report.text import shown_gate

Document = dict[str, Any]

_WORTH_TELLING = 1.05
_KNOBS_NAMED = 12
_VALUES_NAMED = 4
_MORE_TRIALS = 100


def winner_of(document: Document) -> Document | None:
    """The winning trial, if there is one."""
    return next((t for t in document["trials"] if t["id"] == document["winner"]), None)


def is_repaired(trial: Document) -> bool:
    """Whether a repair changed it, with wider nodes or with fusion barriers."""
    repair = trial.get("repair", {})
    return bool(repair.get("nodes") or repair.get("barriers"))


def verdict(document: Document) -> list[str]:
    """A headline, and what follows from it."""
    winner = winner_of(document)
    if document["state"] == "incomplete":
        return ["This sweep has not finished, so there is no winner yet."]
    if winner is None:
        lines = ["No engine is eligible.", *_not_tried(document), *_next_step(document)]
    else:
        lines = [*_speed(document, winner), *_not_tried(document), *_accuracy(winner)]
    return lines + _unproven_gain(document, winner)


def _speed(document: Document, winner: Document) -> list[str]:
    displaced = next((t for t in document["trials"] if t["id"] == document["displaced"]), None)
    by_accuracy = []
    if displaced:
        by_accuracy.append(
            f"{text.brief_route(displaced['route'])} is at most 2% faster, and less accurate: "
            f"its loss is {text.loss(displaced['loss'])} against {text.loss(winner['loss'])}."
        )
    if document["verdict"] == "default_stands":
        return [_default_stands(document), *by_accuracy]
    title = "Winner so far" if document["stopped_by"] else "Winner"
    lines = [f"{title}: {text.brief_route(winner['route'])}"]
    if document["verdict"] == "default_ineligible":
        lines.append("The default route is not eligible, so this is the best route that is.")
    if speedup := document["speedup"]:
        lines.append(
            f"{speedup['estimate']:.2f}× the default route's speed ({text.interval(speedup)}, "
            f"{document['rounds']} rounds)"
        )
        lines += [*_by_threads(document, winner), *_ratio_in_the_table(document, winner)]
    return lines + by_accuracy


def _by_threads(document: Document, winner: Document) -> list[str]:
    lines = []
    if gains := document.get("thread_gains"):
        own, added = gains["at_default_threads"], gains["from_threads"]
        lines.append(
            f"At the default route's thread count it is {own['estimate']:.2f}× "
            f"({text.interval(own)}), and threads={winner['route']['threads']} adds "
            f"{added['estimate']:.2f}× ({text.interval(added)})"
        )
    if document.get("was_busy"):
        lines.append("The CPU was busy with other programs, so an idle one may show another gain.")
    return lines


def _default_stands(document: Document) -> str:
    if document["stopped_by"] and len(document["trials"]) == 1 and not document.get("parts"):
        return "The default route stands only because no other route was tried."
    if document["stopped_by"]:
        return "The default route stands so far, but the search is not finished."
    if document["displaced"] is not None:
        return "The default route stands."
    return "The default route stands: no route beat it by a real 1% or more."


def _ratio_in_the_table(document: Document, winner: Document) -> list[str]:
    """On a noisy machine, the ratio of two medians is not the mean of the rounds' ratios."""
    default = next(t for t in document["trials"] if t["id"] == document["baseline"])
    ratio = default["comparable"]["cost"] / winner["comparable"]["cost"]
    if abs(ratio / document["speedup"]["estimate"] - 1) < 0.01:
        return []
    return [f"That compares them round by round. Their overall times differ by {ratio:.2f}×."]


def _accuracy(winner: Document) -> list[str]:
    """What the gate found of the winner, and what it could not show."""
    lines = []
    if score := winner.get("score_detail"):
        lines.append(f"Its {score['summary']}")
    lines += [
        f"It changes {counts['changed']:,} of the reference's "
        f"{text.count(counts['total'], 'decision')} in '{output}'."
        for output, counts in winner.get("decisions", {}).items()
    ]
    if held_out := winner.get("held_out"):
        on_its_own = held_out.get("score_detail")
        figure = on_its_own["summary"] if on_its_own else f"loss {text.loss(held_out['loss'])}"
        lines.append(f"On samples held out from its repair: {figure}")
    elif is_repaired(winner):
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
    timed = (trial for trial in document["trials"] if trial.get("cost"))
    unproven = [t for t in timed if t.get("calibrated_on_generated") == {"may_win": False}]
    if not unproven:
        return []
    fastest = min(unproven, key=lambda trial: trial["cost"])
    route = text.brief_route(fastest["route"])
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
        select = shown_gate(document).select_command
        return [f"If a larger loss will do, {select} chooses again."]
    if not any(trial["engine_sha256"] for trial in trials):
        return list(backends.named(document["backend"]).advice_if_nothing_builds)
    return []


def _not_tried(document: Document) -> list[str]:
    """What the search had not come to when a limit stopped it."""
    if not (limit := wider_limit(document)):
        return []
    flag, _ = limit
    if document.get("parts"):
        return [f"{flag} stopped the search. A part may have a faster route."]
    untried = document["untried"] or {"routes": None, "values": {}}
    tried = text.count(len(document["trials"]), "route")
    line = f"{flag} stopped the search after {tried}"
    if untried["routes"]:
        line += f", with {untried['routes']:,} not tried"
    changes = [f"{knob}={_alternatives(values)}" for knob, values in untried["values"].items()]
    if not changes:
        return [f"{line}. A faster combination may be among the rest."]
    return [f"{line}. No route with these was tried: {some(changes, _KNOBS_NAMED)}."]


def _alternatives(values: list[str]) -> str:
    shown = values if len(values) <= _VALUES_NAMED else [*values[:_VALUES_NAMED], "…"]
    return values[0] if len(values) == 1 else f"[{'|'.join(shown)}]"


def wider_limit(document: Document) -> tuple[str, str] | None:
    """A flag and a value with which `tune resume` takes a stopped search further."""
    if not document.get("stopped_by"):
        return None
    if document["stopped_by"] == "budget":
        return "--budget", "10m"
    left = (document["untried"] or {}).get("routes") or _MORE_TRIALS
    return "--max-trials", str(len(document["trials"]) + min(left, _MORE_TRIALS))


def is_doubtful(document: Document) -> bool:
    """Whether there is reason to think twice before the winner is shipped."""
    winner = winner_of(document) or {}
    return bool(document["warnings"]) or "calibrated_on_generated" in winner
