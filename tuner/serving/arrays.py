"""Arrays to and from JSON, a slice at a time.

A parser holds Python's lock for all that it is given. Between slices, the event loop can go on.
"""

import asyncio
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import msgspec
import numpy as np

from routetune.evaluators.model.tensors import Array

T = TypeVar("T")
_SLICE_BYTES = 1 << 15  # About half a millisecond's work.
_SLICE_VALUES = _SLICE_BYTES // 4
_COMMA = re.compile(b",")
_ALL_BUT_NESTING = bytes(byte for byte in range(256) if byte not in b"[],")
_FORMS: dict[str, Any] = {"f": list[float], "b": list[bool]}


async def aside(size_bytes: int, work: Callable[..., T], *arguments: Any) -> T:
    """Work on so many bytes: in a thread, unless going there would cost as much as the work."""
    if size_bytes <= _SLICE_BYTES:
        return work(*arguments)
    return await asyncio.to_thread(work, *arguments)


def flat(text: memoryview, dtype: np.dtype[Any]) -> Array:
    """The values of a list in valid JSON, which may be nested evenly, or else ValueError.

    Numbers are rounded to a float type. No other conversion may change a value.
    """
    parts, nesting = [np.empty(0, dtype)], bytearray()
    form = _FORMS.get(dtype.kind, list[int])
    try:
        with np.errstate(over="raise"):
            for piece in _slices(text):
                nesting += piece.translate(None, _ALL_BUT_NESTING)
                values = piece.translate(None, b"[]").strip(b", \t\r\n")
                parts.append(np.array(msgspec.json.decode(b"[%b]" % values, type=form), dtype))
    except (ArithmeticError, msgspec.DecodeError) as error:
        raise ValueError(str(error)) from None
    if not _is_even(nesting):
        raise ValueError("it is no list, or its rows differ")
    return np.concatenate(parts)


def _slices(text: memoryview) -> Iterator[bytes]:
    start = 0
    while start < len(text):
        comma = _COMMA.search(text, start + _SLICE_BYTES)
        end = comma.end() if comma else len(text)
        yield bytes(text[start:end])
        start = end


def _is_even(nesting: bytearray) -> bool:
    """Whether these brackets and commas are those of a list whose rows are all like its first."""
    depth, row = len(nesting) - len(nesting.lstrip(b"[")), b""
    for level in range(1, depth + 1):
        end = nesting.find(b"]" * level) + level
        count = (end - (depth - level) - 1) // (len(row) + 1)
        row = b"[%b%b]" % ((row + b",") * (count - 1), row)
    return depth > 0 and row == nesting


def _plain(array: Any) -> object:
    if array.ndim != 1 or array.size <= _SLICE_VALUES:
        return list(array) if array.size > _SLICE_VALUES else array.tolist()
    starts = range(0, array.size, _SLICE_VALUES)
    return msgspec.Raw(
        b"[%b]" % b",".join(to_json(array[n : n + _SLICE_VALUES])[1:-1] for n in starts)
    )


to_json = msgspec.json.Encoder(enc_hook=_plain).encode
"""NumPy's arrays and numbers are written as lists and numbers."""
