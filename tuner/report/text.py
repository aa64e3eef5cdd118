"""Formats values, and the gate of a sweep, for people."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

_LONGEST_ROUTE = 24
_KNOBS_OF_A_LONG_ROUTE = 4


def printable(text: object) -> str:
    """Escape control characters, so that a name in a model cannot drive the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def route(values: Mapping[str, str]) -> str:
    """A route as it is typed."""
    return " ".join(f"{knob}={value}" for knob, value in values.items()) or "default"


def brief_route(values: Mapping[str, str]) -> str:
    """The same, cut short where a search of native knobs has changed scores of them."""
    if len(values) <= _LONGEST_ROUTE:
        return route(values)
    first = dict(list(values.items())[:_KNOBS_OF_A_LONG_ROUTE])
    return f"{route(first)} and {len(values) - len(first)} more"


def figure(value: float | None) -> str:
    """A time or a rate, to four digits."""
    if value is None:
        return "-"
    return f"{value:,.0f}" if value >= 1000 else f"{value:#.4g}".rstrip(".")


def loss(value: float | None) -> str:
    """A loss, to two digits."""
    return "-" if value is None else f"{value:.2g}"


def duration(seconds: float) -> str:
    """A time, as in `3m 05s`."""
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h {minutes:02}m"
    return f"{minutes}m {seconds:02}s" if minutes else f"{seconds}s"


def interval(speedup: Mapping[str, float]) -> str:
    """A speed-up's interval."""
    return f"95% interval {speedup['low']:.3f} to {speedup['high']:.3f}"


def count(number: int, noun: str) -> str:
    """A number with its noun, as in `3 routes`."""
    amount = f"{number:,}" if number < 10**15 else f"about 2^{number.bit_length() - 1}"
    return f"{amount} {noun}{'' if number == 1 else 's'}"


@dataclass(frozen=True)
class ShownGate:
    """The words and scales that suit one gate."""

    rule: str
    """What it asks, as in `auto < 0.01`."""
    headings: tuple[str, ...]
    """The columns of accuracy in a table of routes. The last is what a chart shows."""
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
    if not gate.get("score"):
        rule = ", ".join(dict.fromkeys(checks)) or ("exact" if gate["metric"] else "to come")
        thresholds = sorted({check["threshold"] for check in gate["checks"]})
        return ShownGate(rule, ("Loss",), 1e-8, thresholds, "`tune select --threshold`")
    if gate.get("min_score") is None:
        rule = f"{gate['score']} within {100 * gate['max_drop']:g}% of the reference's"
    else:
        rule = f"{gate['score']} no worse than {gate['min_score']:g}"
    return ShownGate(
        rule=", ".join(dict.fromkeys([rule, *checks])),
        headings=("Score", "Drop", "Loss") if checks else ("Score", "Drop"),
        least_loss=1e-4,
        thresholds=[] if gate["threshold"] is None else [gate["threshold"]],
        select_command="`tune select --max-drop`" + (" or `--threshold`" if checks else ""),
    )
