"""The files that a request must hold to ask for a sweep, for the client and for starting again."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from routetune.configs.errors import ConfigError
from routetune.configs.options import OPTIONS
from routetune.configs.settings import Settings
from routetune.evaluators.data.raw import kinds
from routetune.evaluators.data.raw.processor import PROCESSOR
from routetune.evaluators.gate.scores.stored import VOCABULARIES
from routetune.evaluators.model import layout
from routetune.evaluators.model.fingerprint import sample_files
from routetune.session.hub import DESCRIPTIONS

Files = dict[str, Path]
"""By the name that each has in the request."""

PROCESSOR_FILES = tuple(dict.fromkeys((*DESCRIPTIONS, *VOCABULARIES, PROCESSOR)))
"""The patterns of the names that a sweep reads beside a model."""


def model_files(model: Path, weights: Sequence[str]) -> tuple[Files, Files]:
    """Its one ONNX file or its parts, and the files of its weights."""
    folder = layout.folder_of(model)
    onnx_files = {path.name: path for path in layout.onnx_files(model)}
    return onnx_files, {name: folder / name for name in weights}


def processor_files(model: Path, processor: Path | None) -> Files:
    """Those of a named processor, or else those that lie beside the model."""
    beside = layout.folder_of(model)
    folders = [beside.parent, beside] if beside.name == "onnx" else [beside]
    return dict(each for folder in ([processor] if processor else folders) for each in _in(folder))


def needs_processor(settings: Settings) -> bool:
    """Whether its processor is to prepare samples, or to go into its bundle."""
    sources = (*settings.inputs, *settings.calibration)
    return bool(settings.processor) or any(kinds.is_raw(each, settings.labels) for each in sources)


def data_files(settings: Settings, field: str) -> Files:
    """The samples or the labels that an option names. Raise if a request cannot hold them."""
    given, flag = getattr(settings, field), OPTIONS[field].flag
    if not given:
        return {}
    if isinstance(given, str):
        return {Path(given).name: Path(given)}
    if any(source.function for source in given):
        raise ConfigError(
            f"A server runs no script or function. Give {flag} as one file or one folder of saved "
            "samples."
        )
    if len(given) > 1 or not given[0].path:
        raise ConfigError(f"For a server, give {flag} as one file or one folder.")
    path = Path(given[0].path)
    is_raw = path.exists() and kinds.is_raw(given[0], settings.labels)
    found = kinds.files_of(given[0]) if is_raw else sample_files(path)
    root = path if path.is_dir() else path.parent
    return {file.relative_to(root).as_posix(): file for file in found}


def _in(folder: Path) -> Iterator[tuple[str, Path]]:
    for pattern in PROCESSOR_FILES:
        for path in sorted(folder.glob(pattern)):
            yield path.relative_to(folder).as_posix(), path
