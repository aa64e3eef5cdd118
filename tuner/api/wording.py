"""Formats routes, figures and names for people."""

from collections.abc import Mapping

from routetune.evaluators.backends.results import Speedup

_LONGEST_ROUTE = 24
_KNOBS_OF_A_LONG_ROUTE = 4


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


def times(ratio: float) -> str:
    """A ratio, as in `1.25×`."""
    return f"{ratio:.2f}×"


def interval(speedup: Speedup, rounds: int) -> str:
    """How sure a speed-up is. A bound near 1 gets the digit that tells on which side it lies."""
    low, high = (f"{x:.{3 if abs(x - 1) < 0.01 else 2}f}" for x in (speedup.low, speedup.high))
    return f"95% interval {low} to {high}, {rounds} rounds"


def count(number: int, noun: str) -> str:
    """A number with its noun, as in `3 routes`."""
    amount = f"{number:,}" if number < 10**15 else f"about 2^{number.bit_length() - 1}"
    return f"{amount} {noun}{'' if number == 1 else 's'}"


def printable(text: object) -> str:
    """Escape control characters, so that a name in a model cannot drive the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def duration(seconds: float) -> str:
    """A time, as in `3m 05s`."""
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h {minutes:02}m"
    return f"{minutes}m {seconds:02}s" if minutes else f"{seconds}s"
