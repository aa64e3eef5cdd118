"""What a sweep was asked to do, validated once at the edge."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from routetune.configs import profiles, sources, values
from routetune.configs.errors import ConfigError, suggest
from routetune.configs.files import read_config, read_routes
from routetune.configs.profiles import Dims, ProfileRequest
from routetune.configs.sources import Source
from routetune.configs.values import Shapes

BACKENDS = ("auto", "tensorrt", "tensorrt-rtx", "onnxruntime")
SEARCHES = ("auto", "full", "fast", "mixed", "mixed-fast", "tpe")
METRICS = ("rel", "l0", "l1", "l2", "lInf", "cos", "top1", "topk", "kl")
OBJECTIVES = ("latency", "p99", "throughput")

_SOURCES = ("inputs", "reference", "calibration")
_SHAPES = ("shapes", "min_shapes", "opt_shapes", "max_shapes")


@dataclass(frozen=True)
class Settings:
    """`metric`, `threshold` and `mismatch_rate` are by output. The name "" stands for the rest."""

    model: Path | None = None
    hub: str | None = None
    """OWNER/NAME[/FILE], for a model that is to come from the Hugging Face hub."""
    plugins: tuple[str, ...] = ()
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
    dims: Dims = field(default_factory=dict)
    profiles: tuple[ProfileRequest, ...] = ()
    prompt_tokens: int | None = None
    new_tokens: int | None = None
    inputs: tuple[Source, ...] = ()
    reference: tuple[Source, ...] = ()
    calibration: tuple[Source, ...] = ()
    metric: Mapping[str, str] = field(default_factory=dict)
    threshold: Mapping[str, float] = field(default_factory=dict)
    mismatch_rate: Mapping[str, float] = field(default_factory=dict)
    atol: float = 1e-5
    rtol: float = 1e-5
    top_k: int = 5
    class_axis: int | None = None
    objective: str = "latency"
    max_latency_ms: float | None = None
    max_memory_bytes: int | None = None
    trial_timeout_s: float = 600.0
    jobs: int | None = None
    ray: str | None = None
    """The address of a Ray cluster, or "local"."""
    seed: int = 0
    keep_engines: bool = False

    def updated(self, options: Mapping[str, object], source: Path | None = None) -> Self:
        """Apply options, named and written as users do. None leaves a setting as it is.

        `source` is the file that they came from: its paths are relative to it.
        """
        given = {key: value for key, value in options.items() if value is not None}
        if "routes" in given and "routes_file" in given:
            raise ConfigError("Both --routes and --routes-file are given. Keep one.")
        changes = dict(_parse(key, value, source) for key, value in given.items())
        if isinstance(model := given.get("model"), str) and model.startswith("hf:"):
            changes |= {"model": None, "hub": model.removeprefix("hf:")}
        elif model is not None:
            changes["hub"] = None
        return replace(self, **changes)

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"model": self.model and str(self.model)}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        restored = {
            **stored,
            "model": stored["model"] and Path(stored["model"]),
            "plugins": tuple(stored["plugins"]),
            "dims": profiles.dims(stored["dims"]),
            "profiles": profiles.profiles(stored["profiles"]),
            **{name: values.shapes(stored[name]) for name in _SHAPES},
            **{name: tuple(Source(**each) for each in stored[name]) for name in _SOURCES},
        }
        return cls(**restored)


def _options(folder: Path) -> dict[str, tuple[str, Callable[[object], Any]]]:
    """The user's name for an option: the field that it sets, and its parser."""

    def metric(value: object) -> str:
        if isinstance(value, str) and sources.is_function(value):
            return sources.function(value, folder)
        return values.choice(METRICS)(value)

    def plugins(value: object) -> tuple[str, ...]:
        return tuple(str(values.path(entry, folder)) for entry in values.several(value))

    return {
        "model": ("model", lambda value: values.path(value, folder)),
        "plugin": ("plugins", plugins),
        **{name: (name, lambda value: sources.sources(value, folder)) for name in _SOURCES},
        **{name: (name, values.shapes) for name in _SHAPES},
        "dim": ("dims", profiles.dims),
        "profile": ("profiles", profiles.profiles),
        "prompt_tokens": ("prompt_tokens", values.integer(1)),
        "new_tokens": ("new_tokens", values.integer(2)),
        "routes": ("routes", values.text),
        "routes_file": ("routes", lambda value: read_routes(values.path(value, folder))),
        "backend": ("backend", values.choice(BACKENDS)),
        "device": ("device", values.device),
        "search": ("search", values.choice(SEARCHES)),
        "budget": ("budget_s", values.duration_s),
        "max_trials": ("max_trials", values.integer(1)),
        "metric": ("metric", values.by_output(metric)),
        "threshold": ("threshold", values.by_output(values.positive)),
        "mismatch_rate": ("mismatch_rate", values.by_output(values.share)),
        "atol": ("atol", values.non_negative),
        "rtol": ("rtol", values.non_negative),
        "top_k": ("top_k", values.integer(1)),
        "class_axis": ("class_axis", values.integer(0)),
        "objective": ("objective", values.choice(OBJECTIVES)),
        "max_latency": ("max_latency_ms", values.latency_ms),
        "max_memory": ("max_memory_bytes", values.size_bytes),
        "trial_timeout": ("trial_timeout_s", values.duration_s),
        "jobs": ("jobs", values.integer(1)),
        "ray": ("ray", lambda value: "local" if value is True else values.text(value)),
        "seed": ("seed", values.integer(0)),
        "keep_engines": ("keep_engines", values.flag),
    }


def _parse(key: str, value: object, source: Path | None) -> tuple[str, Any]:
    options = _options(source.parent.absolute() if source else Path.cwd())
    if key not in options:
        where = f" in {source}" if source else ""
        advice = suggest(key, options) or f" The settings are {', '.join(options)}."
        raise ConfigError(f"Unknown setting '{key}'{where}.{advice}")
    name, parser = options[key]
    try:
        return name, parser(value)
    except ConfigError:
        raise
    except ValueError as error:
        label = f"'{key}' in {source}" if source else "--" + key.replace("_", "-")
        shown = " ".join(map(str, values.several(value)))
        raise ConfigError(f"{label} cannot be '{shown[:200]}': {error}") from None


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
    computes = [source.function for source in settings.reference if source.function]
    if settings.reference and not (settings.inputs or computes):
        raise ConfigError("--reference needs the inputs that produced it. Add --inputs.")
    if computes and len(settings.reference) > 1:
        raise ConfigError("A --reference function answers for every sample. Give it alone.")
    if settings.ray and (settings.plugins or any(":" in m for m in settings.metric.values())):
        raise ConfigError("Plugins and metric functions are not sent to Ray's nodes. Drop --ray.")
    if settings.device == "cpu" and settings.backend.startswith("tensorrt"):
        raise ConfigError("TensorRT needs a GPU. Use --backend onnxruntime with --device cpu.")
    return settings
