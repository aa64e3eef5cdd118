"""Parsers for single settings. Each takes text or a native value and raises ValueError."""

import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from routetune.configs.errors import ConfigError, suggest

T = TypeVar("T")
PathLike = str | os.PathLike[str]
Shapes = Mapping[str, tuple[int, ...]]

_NUMBER = r"(\d+(?:\.\d*)?|\.\d+)"
_LARGEST_BARE_DROP = 0.1
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_MILLISECONDS = {"us": 0.001, "\N{GREEK SMALL LETTER MU}s": 0.001, "ms": 1, "s": 1000}
_BYTES = {"b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("", 1024), ("ib", 1024), ("b", 1000))
}


def for_flag(flag: str, parse: Callable[[object], T], value: object) -> T:
    """Read the value of a flag that is no setting of a sweep, or raise ConfigError."""
    try:
        return parse(value)
    except ValueError as error:
        raise ConfigError(f"{flag} cannot be '{value}': {error}") from None


def several(value: object) -> Sequence[object]:
    """A setting that may be repeated is one value, or a list of them."""
    return value if isinstance(value, list | tuple) else [value]


def text(value: object) -> str:
    """Read text."""
    if not isinstance(value, str):
        raise ValueError("expected text in quotes.")
    return value


def flag(value: object) -> bool:
    """Read true or false."""
    if not isinstance(value, bool):
        raise ValueError("expected true or false.")
    return value


def path(value: object, folder: Path | None = None) -> Path:
    """Read a path, and make it absolute. A relative one starts from the folder."""
    if not isinstance(value, str | os.PathLike) or not str(value) or "\0" in str(value):
        raise ValueError("expected a path.")
    return ((folder or Path()) / os.path.expanduser(value)).absolute()  # noqa: PTH111


def choice(options: Sequence[str]) -> Callable[[object], str]:
    """A parser of one of the options, in any letter case."""

    def parse(value: object) -> str:
        for option in options:
            if option.lower() == str(value).strip().lower():
                return option
        raise ValueError(f"choose from {', '.join(options)}.{suggest(str(value), options)}")

    return parse


def integer(minimum: int) -> Callable[[object], int]:
    """A parser of whole numbers from the minimum up."""

    def parse(value: object) -> int:
        if not re.fullmatch(r"\d{1,18}", str(value).strip()) or int(str(value)) < minimum:
            raise ValueError(f"expected a whole number, {minimum} or more.")
        return int(str(value))

    return parse


def _number(value: object) -> float:
    try:
        return float(str(value))
    except ValueError:
        return math.nan


def positive(value: object) -> float:
    """Read a finite number above zero."""
    if not 0 < _number(value) < math.inf:
        raise ValueError("expected a number above zero, such as 0.01.")
    return _number(value)


def non_negative(value: object) -> float:
    """Read a finite number, zero or more."""
    if not 0 <= _number(value) < math.inf:
        raise ValueError("expected a number, zero or more, such as 1e-5.")
    return _number(value)


def share(value: object) -> float:
    """Read a number from 0 to under 1."""
    if not 0 <= _number(value) < 1:
        raise ValueError("expected a share from 0 to under 1, such as 0.001.")
    return _number(value)


def number_or_percentage(value: object) -> float:
    """Read `0.99`, or `99%`."""
    written = str(value).strip()
    number = _number(written[:-1]) / 100 if written.endswith("%") else _number(written)
    if not math.isfinite(number):
        raise ValueError("expected a number, such as 0.99 or 99%.")
    return number


def drop(value: object) -> float:
    """Read `1%`, or `0.01`. A large bare number could be meant as either, and is refused."""
    written = str(value).strip()
    number = _number(written.removesuffix("%"))
    if not 0 <= number < 100:
        raise ValueError("expected a percentage from 0% to under 100%, such as 1% or 0.5%.")
    if written.endswith("%"):
        return number / 100
    if number >= _LARGEST_BARE_DROP:
        as_share = f", or {100 * number:g}% if it is a share" if number < 1 else ""
        raise ValueError(f"write {number:g}% if it is a percentage{as_share}.")
    return number


def _quantity(value: object, units: Mapping[str, float], bare: str, example: str) -> float:
    written = str(value).replace(" ", "").casefold()  # This makes the micro sign a Greek mu.
    if not math.isnan(_number(written)):
        total = _number(written) * units[bare]
    else:
        parts = re.findall(_NUMBER + r"([^\W\d_]+)", written)
        whole = "".join(number + unit for number, unit in parts) == written
        total = sum(float(n) * units.get(unit, math.nan) for n, unit in parts) if whole else 0
    if not 0 < total < math.inf:
        raise ValueError(f"expected {example}.")
    return total


def duration_s(value: object) -> float:
    """Read a time such as `1h30m`. A bare number is in seconds."""
    return _quantity(value, _SECONDS, "s", "a time above zero, such as 90s, 10m or 1h30m")


def age_s(value: object) -> float:
    """Read a time such as `30d`. Text needs a unit: `30` would be meant as days."""
    if isinstance(value, str) and not math.isnan(_number(value)):
        raise ValueError(f"give a unit, as in {value.strip()}d or {value.strip()}h.")
    return _quantity(value, _SECONDS, "s", "a time above zero, such as 30d or 12h")


def latency_ms(value: object) -> float:
    """Read a time such as `500us`. A bare number is in milliseconds."""
    return _quantity(value, _MILLISECONDS, "ms", "a time such as 5ms")


def size_bytes(value: object) -> int:
    """Read a size such as `2GiB`. A bare number is in MiB."""
    return int(_quantity(value, _BYTES, "mib", "a size such as 512MiB or 2GiB"))


def device(value: object) -> str:
    """Read a device, as `cpu` or `cuda:N`."""
    written = str(value).strip().lower()
    if not re.fullmatch(r"cpu|cuda(:\d{1,3})?", written):
        raise ValueError("expected cpu, cuda or cuda:N.")
    return written if written == "cpu" else f"cuda:{int(written.partition(':')[2] or 0)}"


def shapes(value: object) -> Shapes:
    """Read `name:1x3x224x224,other:scalar`, a list of such texts, or a mapping by name."""
    if isinstance(value, Mapping):
        return {str(name): _dimensions(dims) for name, dims in value.items()}
    written = ",".join(map(text, several(value)))
    advice = "write each shape as name:1x3x224x224, with commas between inputs."
    return {name: _dimensions(dims) for name, dims in by_name(written, advice).items()}


def by_name(written: str, advice: str) -> dict[str, str]:
    """Read trtexec's `name:value,'other:0':value`. A name ends at its last colon."""
    found = {}
    for entry in re.findall(r"\s*'[^']*'[^,]*|[^,]+", written):
        name, colon, value = entry.strip().rpartition(":")
        if not colon or not name:
            raise ValueError(advice)
        name = name[1:-1] if name[0] == name[-1] == "'" else name
        if name in found:
            raise ValueError(f"'{name}' is given twice.")
        found[name] = value
    return found


def by_output(parse: Callable[[object], T]) -> Callable[[object], dict[str, T]]:
    """Read `VALUE` or `OUTPUT=VALUE`, a list of those, or a mapping. A bare one is named ""."""

    def read(value: object) -> dict[str, T]:
        if isinstance(value, Mapping):
            return {str(name): parse(entry) for name, entry in value.items()}
        found = {}
        for entry in several(value):
            name, written = "", entry
            if isinstance(entry, str):
                name, _, written = (part.strip() for part in entry.rpartition("="))
            if name in found:
                raise ValueError(f"it is given twice for {name or 'all outputs'}.")
            found[name] = parse(written)
        return found

    return read


def _dimensions(value: object) -> tuple[int, ...]:
    """These may be the values of an input that decides a shape, and so may be negative."""
    if isinstance(value, list | tuple):
        value = "x".join(map(str, value)) or "scalar"
    written = str(value).strip().lower()
    if written == "scalar":
        return ()
    parts = re.split(r"\s*[x×]\s*", written)
    if not all(re.fullmatch(r"-?\d{1,10}", part) for part in parts):
        raise ValueError(f"'{value}' is not a shape such as 1x3x224x224.")
    return tuple(map(int, parts))
