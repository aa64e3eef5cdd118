"""What a sweep was asked to do, validated once at the edge."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from routetune.configs import values
from routetune.configs.errors import ConfigError, about, suggest
from routetune.configs.files import read_config
from routetune.configs.options import OPTIONS, Options
from routetune.configs.registry import BACKENDS
from routetune.configs.sources import is_function

# Either of a pair says what the other would, so a later one replaces an earlier one of both.
_ALTERNATIVES = (("routes", "routes_file"), ("max_drop", "min_score"))
_PREPARED = (
    *("model", "inputs", "calibration", "labels", "score", "score_is_default"),
    *("dims", "shapes", "min_shapes", "opt_shapes", "max_shapes"),
)


@dataclass(frozen=True)
class Settings(Options):
    """A model, and the value of every option."""

    model: Path | None = None
    hub: str | None = None
    """OWNER/NAME[@REVISION][/FILE], for a model that is to come from the Hugging Face hub."""
    given: "Settings | None" = None
    """What the user wrote, where an export or prepared samples have taken its place."""
    processor_folder: Path | None = None
    """Where the model's processor is kept, for its bundle."""
    notes: tuple[str, ...] = ()
    """What the user should know of the download, the export and the raw data."""
    counted: str | None = None
    """How much raw data the samples were prepared from, as in `32 texts`."""
    score_is_default: bool = False
    """Whether the score is left to the task, as when raw samples come with no score or metric."""
    part: str | None = None
    """Which part of a larger model this is, where the sweep of that model asked for this one."""

    @property
    def has_parts(self) -> bool:
        """Once checkpoints are exported, a folder can only be that of a model in several files."""
        return self.model is not None and self.model.is_dir()

    def as_given(self) -> "Settings":
        """The same request, with the user's own checkpoint and raw data in it again."""
        if self.given is None:
            return self
        return replace(self, given=None, **{name: getattr(self.given, name) for name in _PREPARED})

    def updated(self, options: Mapping[str, object], source: Path | None = None) -> Self:
        """Apply options, named and written as users do. None leaves a setting as it is.

        `source` is the file that they came from: its paths are relative to it.
        """
        written = {name: value for name, value in options.items() if value is not None}
        changes: dict[str, Any] = {}
        for pair in _ALTERNATIVES:
            first, second = (OPTIONS[name] for name in pair)
            if first.name in written and second.name in written:
                raise ConfigError(f"Both {first.flag} and {second.flag} are given. Keep one.")
            if first.name in written or second.name in written:
                changes |= {first.setting: None, second.setting: None}
        for name, value in written.items():
            with about(name):
                parsed = _parse(name, value, source)
            changes[OPTIONS[name].setting] = parsed
        model = written.get("model")
        if isinstance(model, str) and model.startswith("hf:"):
            changes |= {"model": None, "hub": model.removeprefix("hf:")}
        elif model is not None:
            changes["hub"] = None
        return replace(self, **changes)


def make_settings(config: str | Path | None, options: Mapping[str, object]) -> Settings:
    """Combine a sweep file or preset with options, which take precedence."""
    settings = Settings()
    if config is not None:
        settings = settings.updated(_options_in(config), Path(config).expanduser())
    settings = settings.updated(options)
    require_consistent(settings)
    return settings


def require_consistent(settings: Settings) -> None:
    """Refuse options that contradict each other, or that would do nothing."""
    if settings.shapes and settings.opt_shapes:
        raise ConfigError("Both --shapes and --opt-shapes give the shapes to time. Keep one.")
    has_reference_function = any(source.function for source in settings.reference)
    if settings.reference and not (settings.inputs or has_reference_function):
        raise ConfigError("--reference needs the inputs that produced it. Add --inputs.")
    if has_reference_function and len(settings.reference) > 1:
        raise ConfigError("A --reference function answers for every sample. Give it alone.")
    gates_by_function = any(map(is_function, (*settings.metric.values(), settings.score or "")))
    if settings.ray and (settings.plugins or gates_by_function):
        raise ConfigError(
            "Plugins, and functions for --metric or --score, are not sent to Ray's nodes. "
            "Drop --ray."
        )
    if settings.timing_cache:
        _require_usable_cache(Path(settings.timing_cache), settings)
    named = BACKENDS.get(settings.backend)
    if settings.device == "cpu" and named and "cpu" not in named.devices:
        on_cpu = next(name for name, entry in BACKENDS.items() if "cpu" in entry.devices)
        raise ConfigError(
            f"{settings.backend} needs a GPU. Use --backend {on_cpu} with --device cpu."
        )
    _require_one_judge(settings)


def _require_usable_cache(path: Path, settings: Settings) -> None:
    if settings.ray:
        raise ConfigError("A timing cache is not sent to Ray's nodes. Drop one of the two flags.")
    if path.is_dir() or not path.parent.is_dir() or path == settings.model:
        raise ConfigError(
            f"The timing cache cannot be written to {path}. Name a file of its own, in a folder "
            "that exists."
        )


def _require_one_judge(settings: Settings) -> None:
    def flags_set(*names: str) -> list[str]:
        default = Settings()
        changed = (name for name in names if getattr(settings, name) != getattr(default, name))
        return [OPTIONS[name].flag for name in changed]

    bounds = () if settings.inputs else ("max_drop", "min_score")  # The task may have a score.
    if settings.score is None and (flags := flags_set("labels", *bounds)):
        raise ConfigError(f"{flags[0]} is for a score. Add one, as in --score accuracy.")
    if settings.labels and not settings.inputs:
        raise ConfigError("--labels needs the samples that they belong to. Add --inputs.")


def _options_in(config: str | Path) -> dict[str, object]:
    options: dict[str, object] = {}
    for key, value in read_config(config).items():
        name = key.lower().replace("-", "_")
        if name in options:
            raise ConfigError(f"{config} sets '{name}' twice. Keep one.")
        options[name] = value
    return options


def _parse(name: str, value: object, source: Path | None) -> Any:
    if name not in OPTIONS:
        where = f" in {source}" if source else ""
        advice = suggest(name, OPTIONS) or f" The settings are {', '.join(OPTIONS)}."
        raise ConfigError(f"Unknown setting '{name}'{where}.{advice}")
    folder = source.parent.absolute() if source else Path.cwd()
    try:
        return OPTIONS[name].kind.read(value, folder)
    except ConfigError:
        raise
    except ValueError as error:
        label = f"'{name}' in {source}" if source else OPTIONS[name].flag
        shown = " ".join(map(str, values.several(value)))
        raise ConfigError(f"{label} cannot be '{shown[:200]}': {error}") from None
