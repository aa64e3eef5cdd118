"""The kinds of value that options take: how each is read, and how it is written back as a flag."""

import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from routetune.configs import profiles, sources, values
from routetune.configs.files import read_routes
from routetune.configs.profiles import Dims, ProfileRequest
from routetune.configs.sources import Source
from routetune.configs.values import Shapes

METRICS = ("auto", "rel", "l0", "l1", "l2", "lInf", "cos", "top1", "topk", "kl")
SCORES = (
    *("accuracy", "agreement", "cosine", "recall@K", "ndcg@K", "f1"),
    *("map", "miou", "perplexity", "wer"),
)


def _as_text(value: object) -> list[str]:
    return [str(value)]


@dataclass(frozen=True)
class Kind:
    """A kind of value."""

    metavar: str
    """What stands for it in help. A switch has none."""
    read: Callable[[object, Path], Any]
    """Takes what the user wrote and the folder that its paths are relative to. A wrong value
    raises ValueError."""
    write: Callable[[Any], list[str]] = _as_text
    """Gives one word for each time that the flag must be repeated."""
    is_repeated: bool = False
    may_name_code: bool = False
    """Whether it can be `module:function`, which a request to the service must not name."""
    choices: tuple[str, ...] = ()
    """The names that it can be, for a form to offer."""


def plain(metavar: str, parse: Callable[[object], Any], unit: str = "") -> Kind:
    """One value that names no file."""
    return Kind(metavar, lambda value, _: parse(value), lambda value: [f"{value}{unit}"])


def integer(minimum: int) -> Kind:
    """A whole number."""
    return plain("N", values.integer(minimum))


def choice(names: Sequence[str]) -> Kind:
    """One of these names, in any letter case."""
    return replace(plain("NAME", values.choice(names)), choices=tuple(names))


def by_output(metavar: str, parse: Callable[[object], Any]) -> Kind:
    """A value for all outputs, or for each output by name."""
    read = values.by_output(parse)
    return Kind(f"[OUTPUT=]{metavar}", lambda value, _: read(value), _write_by_output, True)


def _read_metrics(value: object, folder: Path) -> dict[str, str]:
    def metric(written: object) -> str:
        if isinstance(written, str) and sources.is_function(written):
            return sources.function(written, folder)
        return values.choice(METRICS)(written)

    return values.by_output(metric)(value)


def _read_score(value: object, folder: Path) -> str:
    written = values.text(value).strip()
    if sources.is_function(written):
        return sources.function(written, folder)
    output, equals, name = (part.strip() for part in written.rpartition("="))
    kind, _, k = (part.strip() for part in name.lower().partition("@"))
    if f"{kind}@K" not in SCORES:
        return output + equals + values.choice(SCORES)(name)
    if not re.fullmatch(r"[1-9]\d{0,5}", k):
        raise ValueError(f"give K as a whole number, as in {kind}@10.")
    return f"{output}{equals}{kind}@{k}"


def _read_paths(value: object, folder: Path) -> tuple[str, ...]:
    return tuple(str(values.path(entry, folder)) for entry in values.several(value))


def _read_processor(value: object, folder: Path) -> str:
    if isinstance(value, str) and value.startswith("hf:"):
        return value
    return str(values.path(value, folder))


def _read_knob_values(value: object, folder: Path) -> dict[str, str]:
    if isinstance(value, Mapping):
        value = [f"{name}={entry}" for name, entry in value.items()]
    found: dict[str, str] = {}
    written = re.sub(r"\s*=\s*", "=", " ".join(map(values.text, values.several(value))))
    for word in re.findall(r"[^\s,]+", written):
        name, _, entry = word.partition("=")
        if not (name and entry) or name in found:
            raise ValueError("give each knob once, with one value, as in tf32=off.")
        found[name] = entry
    return found


def _read_ray(value: object) -> str:
    return "local" if value is True else values.text(value)


def _write_by_output(by_name: Mapping[str, object]) -> list[str]:
    return [f"{name}={value}" if name else str(value) for name, value in by_name.items()]


def _name_list(entries: Mapping[str, str]) -> str:
    quoted = {name: f"'{name}'" if "," in name else name for name in entries}
    return ",".join(f"{quoted[name]}:{value}" for name, value in entries.items())


def _write_sources(listed: Sequence[Source]) -> list[str]:
    return [each.path or each.function or _name_list(each.files) for each in listed]


def _write_shapes(shapes: Shapes) -> list[str]:
    written = {name: "x".join(map(str, shape)) or "scalar" for name, shape in shapes.items()}
    return [_name_list(written)] if written else []


def _write_dims(dims: Dims) -> list[str]:
    return [f"{name}={','.join(map(str, sizes))}" for name, sizes in dims.items()]


def _write_profile(request: ProfileRequest) -> str:
    words = [*_write_dims(request.dim), *_write_shapes(request.shapes)]
    words += [f"min={each}" for each in _write_shapes(request.min_shapes)]
    words += [f"max={each}" for each in _write_shapes(request.max_shapes)]
    if request.name:
        words.append(f"name={request.name}")
    return shlex.join([*words, f"weight={request.weight}"])


SWITCH = plain("", values.flag)
NAME = plain("NAME", lambda value: values.text(value).strip().lower())
EXPRESSION = plain("EXPR", values.text)
KNOB_VALUES = Kind("KNOB=VALUE", _read_knob_values, _write_by_output, is_repeated=True)
DEVICE = plain("DEVICE", values.device)
DURATION = plain("TIME", values.duration_s, "s")
LATENCY = plain("TIME", values.latency_ms, "ms")
SIZE = plain("SIZE", values.size_bytes, "B")
TOLERANCE = plain("T", values.non_negative)
RAY_ADDRESS = plain("[ADDRESS]", _read_ray)
SCORE_BOUND = plain("SCORE", values.number_or_percentage)
DROP = Kind("SHARE", lambda value, _: values.drop(value), lambda share: [f"{100 * share:.12g}%"])
MODEL = Kind("FILE", values.path)
FILE = Kind("PATH", lambda value, folder: str(values.path(value, folder)))
PROCESSOR = Kind("hf:ID|FOLDER", _read_processor)
ROUTES_FILE = Kind("FILE", lambda value, folder: read_routes(values.path(value, folder)))
LIBRARIES = Kind("LIBRARY", _read_paths, list, is_repeated=True)
SOURCES = Kind("SOURCE", sources.sources, _write_sources, is_repeated=True)
SHAPES = Kind("SHAPES", lambda value, _: values.shapes(value), _write_shapes, is_repeated=True)
DIMS = Kind("NAME=SIZES", lambda value, _: profiles.dims(value), _write_dims, is_repeated=True)
PROFILES = Kind(
    "SPEC",
    lambda value, _: profiles.profiles(value),
    lambda requests: [_write_profile(each) for each in requests],
    is_repeated=True,
)
METRIC = Kind(
    "[OUTPUT=]NAME",
    _read_metrics,
    _write_by_output,
    is_repeated=True,
    may_name_code=True,
    choices=METRICS,
)
SCORE = Kind("[OUTPUT=]NAME", _read_score, may_name_code=True, choices=SCORES)
