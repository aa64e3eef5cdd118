"""The user's account of the shapes to tune for."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field

from routetune.configs import values
from routetune.configs.errors import suggest
from routetune.configs.values import Shapes

Dims = Mapping[str, tuple[int, ...]]
"""For each named dimension, one size or min, opt and max."""


@dataclass(frozen=True)
class ProfileRequest:
    """One of several weighted shapes. What it leaves unsaid comes from the sweep's own shapes."""

    name: str = ""
    weight: float = 1.0
    dim: Dims = field(default_factory=dict)
    shapes: Shapes = field(default_factory=dict)
    min_shapes: Shapes = field(default_factory=dict)
    max_shapes: Shapes = field(default_factory=dict)


def dims(value: object) -> Dims:
    """Read `batch=1,8,32 seq=128`, a list of such texts, or a mapping by name."""
    if isinstance(value, Mapping):
        return {str(name): _sizes(sizes) for name, sizes in value.items()}
    found: dict[str, tuple[int, ...]] = {}
    for written in map(values.text, values.several(value)):
        entry = r"\s*([^=,]+?)\s*=\s*(\d+(?:\s*,\s*\d+)*)(?:[\s,]+|$)"
        if not written or re.sub(entry, "", written):
            raise ValueError("write name=size or name=min,opt,max, as in batch=1,8,32.")
        for name, sizes in re.findall(entry, written):
            if name in found:
                raise ValueError(f"'{name}' is given twice.")
            found[name] = _sizes(sizes)
    return found


def profiles(value: object) -> tuple[ProfileRequest, ...]:
    """Read one profile, or a list of them. Each is text or a table."""
    return tuple(map(_profile, values.several(value)))


def _sizes(value: object) -> tuple[int, ...]:
    parts = value if isinstance(value, list | tuple) else str(value).split(",")
    sizes = tuple(map(values.integer(0), parts))
    if len(sizes) not in (1, 3) or list(sizes) != sorted(sizes) or sizes[-1] >= 2**31:
        raise ValueError("give one size, or three with min <= opt <= max.")
    return sizes


def _profile(value: object) -> ProfileRequest:
    table = dict(value) if isinstance(value, Mapping) else _table(values.text(value))
    parsers = {"name": values.text, "weight": values.positive, "dim": dims}
    parsers |= dict.fromkeys(("shapes", "min_shapes", "max_shapes"), values.shapes)
    for key in table:
        if key not in parsers:
            raise ValueError(f"it has no '{key}'.{suggest(key, parsers)}")
    return ProfileRequest(**{key: parsers[key](entry) for key, entry in table.items()})  # type: ignore[arg-type]


def _table(written: str) -> dict[str, object]:
    """Words such as `batch=8`, `weight=3`, `name=large`, `x:8x128` and `max=x:32x128`."""
    words = shlex.split(re.sub(r"\s*([=,])\s*", r"\1", written))
    keys = {"name": "name", "weight": "weight", "min": "min_shapes", "max": "max_shapes"}
    own = [word for word in words if "=" in word and word.partition("=")[0] in keys]
    return {
        "dim": [word for word in words if "=" in word and word not in own],
        "shapes": [word for word in words if "=" not in word],
        **{keys[word.partition("=")[0]]: word.partition("=")[2] for word in own},
    }
