"""Sorts a sweep's stored notes by whether the user can act on them."""

from collections.abc import Iterator, Mapping

from routetune.api.summary.measured import Measured
from routetune.api.summary.model import Kind, Statement
from routetune.configs.notes import Note, has_advice

DISTURBANCES: Mapping[str, str] = {
    Note.BUSY_CPU: "Other programs kept the CPU busy. Stop them",
    Note.SHARED_GPU: "Another process was on the GPU. Stop it",
}
"""How each begins, where its advice is to fit what was measured."""
# accuracy.py words these to fit the samples that were given.
_ON_SAMPLES = (Note.GENERATED_INPUTS, Note.GENERATED_CALIBRATION)


def statements(measured: Measured) -> Iterator[Statement]:
    """Each note that the rest of the summary does not cover."""
    sweep = measured.sweep
    for note in (note for note in sweep.notes if note not in _ON_SAMPLES):
        if note in sweep.warnings:
            yield Statement(Kind.WARNING, measured.without_paths(note))
        elif note in DISTURBANCES:
            is_faster = measured.winner and not measured.winner.is_default
            confirm = measured.advice("compare") if is_faster else None
            ending = ", and confirm the gain." if confirm else " for steadier times."
            yield Statement(Kind.NOTE, DISTURBANCES[note] + ending, confirm)
        else:
            is_news = has_advice(note) and note != Note.THREADS_LEFT_OUT
            yield Statement(Kind.NOTE if is_news else Kind.DETAIL, measured.without_paths(note))
