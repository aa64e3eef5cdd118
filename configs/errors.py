"""The kinds of expected error. Each package derives its own from them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class Correctable(Exception):
    """An error that another value of some option may prevent."""

    option: str | None = None
    """The option to correct, where the code that refuses knows it. A form shows it there."""


class InputError(Correctable, ValueError):
    """Bad input. The message names the cause and the fix."""


class MachineError(Correctable, RuntimeError):
    """The machine let us down, for example with a full disk."""


class NoWinnerError(Exception):
    """There is no eligible engine."""


class ConfigError(InputError):
    """A setting or a sweep file is wrong."""


@contextmanager
def about(option: str) -> Iterator[None]:
    """Mark a refusal as one of this option, unless it is marked already."""
    try:
        yield
    except Correctable as error:
        error.option = error.option or option
        raise


def suggest(word: str, known: Iterable[str]) -> str:
    """Return " Did you mean …?" for the nearest known word, or nothing if none is near."""
    by_folded = {name.lower(): name for name in known}
    nearest = get_close_matches(word.lower()[:200], by_folded, n=1)
    return f" Did you mean '{by_folded[nearest[0]]}'?" if nearest else ""
