"""Writes settings back as the command line that gives them."""

import shlex
from collections.abc import Iterator, Mapping

from routetune.configs.profiles import ProfileRequest
from routetune.configs.settings import Settings
from routetune.configs.values import Shapes

# A field whose flag has another name, or needs a unit.
_SCALARS = {
    "budget_s": ("budget", "s"),
    "trial_timeout_s": ("trial-timeout", "s"),
    "max_latency_ms": ("max-latency", "ms"),
    "max_memory_bytes": ("max-memory", "B"),
}


def command_line(settings: Settings) -> str:
    model = f"hf:{settings.hub}" if settings.hub else str(settings.model)
    words = (
        f"--{name}" if value is None else f"--{name}={value}" for name, value in flags(settings)
    )
    return shlex.join(["tune", "sweep", model, *words])


def flags(settings: Settings) -> Iterator[tuple[str, str | None]]:
    """Those that differ from the defaults, without dashes. A switch has no value."""
    for name, default in vars(Settings()).items():
        value = getattr(settings, name)
        if value == default or name in ("model", "hub"):
            continue
        flag, unit = _SCALARS.get(name, (name.replace("_", "-"), ""))
        if name.endswith("shapes"):
            written = [_shapes(value)]
        elif name in ("inputs", "reference", "calibration"):
            written = [each.path or each.function or _named(each.files) for each in value]
        elif name == "dims":
            flag, written = "dim", _dims(value)
        elif name in ("profiles", "plugins"):
            flag, written = name[:-1], list(map(_profile, value) if name == "profiles" else value)
        elif isinstance(value, Mapping):
            written = [
                f"{output}={each}" if output else str(each) for output, each in value.items()
            ]
        else:
            written = [f"{value}{unit}"]
        yield from ((flag, None if value is True else each) for each in written)


def _named(entries: Mapping[str, str]) -> str:
    quoted = {name: f"'{name}'" if "," in name else name for name in entries}
    return ",".join(f"{quoted[name]}:{value}" for name, value in entries.items())


def _shapes(shapes: Shapes) -> str:
    return _named({name: "x".join(map(str, shape)) or "scalar" for name, shape in shapes.items()})


def _dims(dims: Mapping[str, tuple[int, ...]]) -> list[str]:
    return [f"{name}={','.join(map(str, sizes))}" for name, sizes in dims.items()]


def _profile(request: ProfileRequest) -> str:
    shapes = {"": request.shapes, "min=": request.min_shapes, "max=": request.max_shapes}
    words = [*_dims(request.dim), *(key + _shapes(each) for key, each in shapes.items() if each)]
    words += [f"name={request.name}"] if request.name else []
    return shlex.join([*words, f"weight={request.weight}"])
