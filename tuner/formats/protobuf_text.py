"""Writes protobuf's text format."""

from collections.abc import Iterator, Mapping
from typing import Any

_PLAIN_BYTES = set(range(32, 127)) - set(b'"\\')


class Word(str):
    """A member of an enumeration, which has no quotes."""


def lines(message: Mapping[str, Any]) -> Iterator[str]:
    """The lines of a message. A dict is a message within it, and a list a repeated field."""
    for key, value in message.items():
        entries = value if isinstance(value, list) else [value]
        if entries and not isinstance(entries[0], dict):
            written = ", ".join(map(_scalar, entries))
            yield f"{key}: [{written}]" if isinstance(value, list) else f"{key}: {written}"
            continue
        for entry in entries:
            yield f"{key} {{"
            yield from (f"  {line}" for line in lines(entry))
            yield "}"


def _scalar(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, Word) or not isinstance(value, str):
        return str(value)
    escaped = (chr(byte) if byte in _PLAIN_BYTES else f"\\{byte:03o}" for byte in value.encode())
    return f'"{"".join(escaped)}"'
