"""Typed records to JSON and back, through msgspec."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")
DecodeError = msgspec.DecodeError


def to_json(record: object) -> Any:
    """The record as the dicts, lists and scalars that JSON holds."""
    return msgspec.json.decode(encode(record))


def from_json(document: object, kind: type[T]) -> T:
    """The record that these dicts, lists and scalars stand for. A wrong one raises DecodeError."""
    return msgspec.convert(document, kind, dec_hook=_construct)


def encode(record: object) -> str:
    """The record as JSON text."""
    return msgspec.json.encode(record, enc_hook=_plain).decode()


def decode(text: str, kind: type[T]) -> T:
    """The record that this JSON text stands for. A wrong one raises DecodeError."""
    return msgspec.json.decode(text, type=kind, dec_hook=_construct)


def digest(*parts: object) -> str:
    """A hash of records, which does not depend on the order of their keys."""
    text = msgspec.json.encode(parts, enc_hook=_plain, order="sorted")
    return hashlib.sha256(text).hexdigest()


def _plain(value: object) -> object:
    if isinstance(value, Path):
        return str(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"{type(value).__name__} cannot be stored as JSON")


def _construct(kind: type[Any], value: object) -> object:
    return kind(value)
