"""Joins words into entities, as Transformers' pipeline does."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

OUTSIDE = "O"


class Entity(NamedTuple):
    """Its kind, and its words by their places."""

    label: str
    first: int
    last: int


def among(tags: Sequence[str]) -> Iterator[Entity]:
    """A word with `B-` begins an entity. Any other carries on one of its kind, or begins one."""
    first = 0
    for place, tag in enumerate(tags, 1):
        following = tags[place] if place < len(tags) else None
        if following is None or following.startswith("B-") or _kind(following) != _kind(tag):
            if (label := tags[first].split("-", 1)[-1]) != OUTSIDE:
                yield Entity(label, first, place - 1)
            first = place


def _kind(tag: str) -> str:
    return tag[2:] if tag.startswith(("B-", "I-")) else tag
