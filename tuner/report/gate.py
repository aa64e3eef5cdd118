"""How a sweep's gate is shown. Only this asks whether a score or a threshold decides."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class ShownGate:
    """The words and scales that suit one gate."""

    rule: str
    """What it asks, as in `auto < 0.01`."""
    headings: tuple[str, ...]
    """The columns of accuracy in a table of routes."""
    loss_name: str
    least_loss: float
    """A logarithmic chart draws any smaller loss here."""
    thresholds: list[float]
    """The bounds on a trial's loss, from the lowest."""
    select_command: str
    """What chooses a winner again under another bound."""


def shown_gate(sweep: Mapping[str, Any]) -> ShownGate:
    """The gate of a sweep's JSON."""
    gate = sweep["gate"]
    checks = [f"{check['metric']} < {check['threshold']:g}" for check in gate["checks"]]
    if gate.get("score"):
        return ShownGate(
            rule=", ".join(dict.fromkeys([_score_rule(gate), *checks])),
            headings=("Score", "Drop", "Loss") if checks else ("Score", "Drop"),
            loss_name="loss" if checks else "drop",
            least_loss=1e-4,
            thresholds=[] if gate["threshold"] is None else [gate["threshold"]],
            select_command="`tune select --max-drop`" + (" or `--threshold`" if checks else ""),
        )
    return ShownGate(
        rule=", ".join(dict.fromkeys(checks)) or ("exact" if gate["metric"] else "to come"),
        headings=("Loss",),
        loss_name="loss",
        least_loss=1e-8,
        thresholds=sorted({check["threshold"] for check in gate["checks"]}),
        select_command="`tune select --threshold`",
    )


def _score_rule(gate: Mapping[str, Any]) -> str:
    if gate.get("min_score") is not None:
        return f"{gate['score']} no worse than {gate['min_score']:g}"
    return f"{gate['score']} within {100 * gate['max_drop']:g}% of the reference's"
