"""Sorts a sweep's stored notes by whether the user can act on them."""

import re
from collections.abc import Iterator

from routetune.api.summary.measured import Measured
from routetune.api.summary.model import Kind, Statement
from routetune.search.threads import NOT_CHOSEN

# Advice always names the flag or the command to use.
_ADVICE = re.compile(r"(?<![\w-])(?<!read from )--[a-z]|`tune ")
CONFIRM = ", and confirm with `tune compare`."
# accuracy.py words these to fit the samples that were given.
_ON_SAMPLES = ("Accuracy was checked on generated", "8-bit routes were calibrated on generated")


def has_advice(note: str) -> bool:
    """Whether a note belongs in a short verdict. Any other is told once, as the sweep runs."""
    return bool(_ADVICE.search(note))


def statements(measured: Measured) -> Iterator[Statement]:
    """Each note that the rest of the summary does not cover."""
    sweep = measured.sweep
    for note in (note for note in sweep.notes if not note.startswith(_ON_SAMPLES)):
        text = measured.without_paths(note)
        if note in sweep.warnings:
            yield Statement(Kind.WARNING, text)
        elif note.endswith(CONFIRM):
            is_faster = measured.winner and not measured.winner.is_default
            confirm = measured.advice("compare") if is_faster else None
            ending = ", and confirm the gain." if confirm else " for steadier times."
            yield Statement(Kind.NOTE, text.removesuffix(CONFIRM) + ending, confirm)
        else:
            is_news = has_advice(note) and note != NOT_CHOSEN
            yield Statement(Kind.NOTE if is_news else Kind.DETAIL, text)
