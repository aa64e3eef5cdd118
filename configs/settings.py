"""What a sweep was asked to do, validated once at the edge."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from routetune.configs import values
from routetune.configs.errors import ConfigError, suggest
from routetune.configs.files import read_config, read_routes
from routetune.configs.values import Shapes

BACKENDS = ("auto", "tensorrt", "tensorrt-rtx", "onnxruntime")
SEARCHES = ("auto", "full", "fast", "mixed", "mixed-fast", "tpe")
METRICS = ("rel", "l0", "l1", "l2", "lInf", "cos")
OBJECTIVES = ("latency", "p99", "throughput")

_PATHS = ("model", "inputs", "reference", "calibration")
_SHAPES = ("shapes", "min_shapes", "opt_shapes", "max_shapes")


@dataclass(frozen=True)
class Settings:
    model: Path | None = None
    routes: str | None = None
    backend: str = "auto"
    device: str | None = None
    search: str = "auto"
    budget_s: float | None = None
    max_trials: int | None = None
    shapes: Shapes = field(default_factory=dict)
    min_shapes: Shapes = field(default_factory=dict)
    opt_shapes: Shapes = field(default_factory=dict)
    max_shapes: Shapes = field(default_factory=dict)
    inputs: Path | None = None
    reference: Path | None = None
    calibration: Path | None = None
    metric: str = "rel"
    threshold: float = 0.01
    atol: float = 1e-5
    rtol: float = 1e-5
    objective: str = "latency"
    max_latency_ms: float | None = None
    max_memory_bytes: int | None = None
    trial_timeout_s: float = 600.0
    jobs: int | None = None
    seed: int = 0
    keep_engines: bool = False

    def updated(self, options: Mapping[str, object], source: Path | None = None) -> Self:
        """Apply options, named and written as users do. None leaves a setting as it is.

        `source` is the file that they came from: its paths are relative to it.
        """
        given = {key: value for key, value in options.items() if value is not None}
        if "routes" in given and "routes_file" in given:
            raise ConfigError("Both --routes and --routes-file are given. Keep one.")
        return replace(self, **dict(_parse(key, value, source) for key, value in given.items()))

    def to_json(self) -> dict[str, Any]:
        stored = asdict(self)
        return stored | {name: str(stored[name]) for name in _PATHS if stored[name]}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        restored = dict(stored)
        restored.update({name: Path(stored[name]) for name in _PATHS if stored[name]})
        restored.update({name: values.shapes(stored[name]) for name in _SHAPES})
        return cls(**restored)


# The user's name for an option: the field that it sets, and its parser.
_OPTIONS: dict[str, tuple[str, Callable[[object], Any]]] = {
    **{name: (name, values.path) for name in _PATHS},
    **{name: (name, values.shapes) for name in _SHAPES},
    "routes": ("routes", values.text),
    "routes_file": ("routes", lambda value: read_routes(values.path(value))),
    "backend": ("backend", values.choice(BACKENDS)),
    "device": ("device", values.device),
    "search": ("search", values.choice(SEARCHES)),
    "budget": ("budget_s", values.duration_s),
    "max_trials": ("max_trials", values.integer(1)),
    "metric": ("metric", values.choice(METRICS)),
    "threshold": ("threshold", values.positive),
    "atol": ("atol", values.non_negative),
    "rtol": ("rtol", values.non_negative),
    "objective": ("objective", values.choice(OBJECTIVES)),
    "max_latency": ("max_latency_ms", values.latency_ms),
    "max_memory": ("max_memory_bytes", values.size_bytes),
    "trial_timeout": ("trial_timeout_s", values.duration_s),
    "jobs": ("jobs", values.integer(1)),
    "seed": ("seed", values.integer(0)),
    "keep_engines": ("keep_engines", values.flag),
}


def _parse(key: str, value: object, source: Path | None) -> tuple[str, Any]:
    if key not in _OPTIONS:
        where = f" in {source}" if source else ""
        advice = suggest(key, _OPTIONS) or f" The settings are {', '.join(_OPTIONS)}."
        raise ConfigError(f"Unknown setting '{key}'{where}.{advice}")
    if source and key in (*_PATHS, "routes_file") and isinstance(value, str) and value:
        value = source.parent / Path(value).expanduser()
    name, parser = _OPTIONS[key]
    try:
        return name, parser(value)
    except ConfigError:
        raise
    except ValueError as error:
        label = f"'{key}' in {source}" if source else "--" + key.replace("_", "-")
        raise ConfigError(f"{label} cannot be '{str(value)[:200]}': {error}") from None


def make_settings(config: str | Path | None, options: Mapping[str, object]) -> Settings:
    """Combine a sweep file or preset with options, which take precedence."""
    settings = Settings()
    if config is not None:
        table: dict[str, object] = {}
        for written, value in read_config(config).items():
            key = written.lower().replace("-", "_")
            if key in table:
                raise ConfigError(f"{config} sets '{key}' twice. Keep one.")
            table[key] = value
        settings = settings.updated(table, Path(config).expanduser())
    settings = settings.updated(options)
    if settings.shapes and settings.opt_shapes:
        raise ConfigError("Both --shapes and --opt-shapes give the shapes to time. Keep one.")
    if settings.reference and not settings.inputs:
        raise ConfigError("--reference needs the inputs that produced it. Add --inputs.")
    if settings.device == "cpu" and settings.backend.startswith("tensorrt"):
        raise ConfigError("TensorRT needs a GPU. Use --backend onnxruntime with --device cpu.")
    return settings
