"""Formats values for people."""

from routetune.api.wording import brief_route, count, figure, loss, route, times

__all__ = ["brief_route", "count", "duration", "figure", "loss", "printable", "route", "times"]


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
