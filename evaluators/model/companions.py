"""The files that exporters write beside a decoder: its configuration, and its tokenizer."""

import json
from dataclasses import dataclass
from pathlib import Path

import msgspec
import webencodings

from routetune.evaluators.errors import ModelError

TOKENIZER = "tokenizer.json"
# A later one overrides an earlier one.
_CONFIGURATIONS = ("config.json", "genai_config.json", "generation_config.json")


class _Stated(msgspec.Struct):
    """The keys that matter here, as Transformers and onnxruntime-genai name them."""

    eos_token_id: int | list[int] | None = None
    max_position_embeddings: int | None = None
    n_positions: int | None = None
    context_length: int | None = None
    head_size: int | None = None
    model: "_Stated | str | None" = None
    decoder: "_Stated | str | None" = None


@dataclass(frozen=True)
class Configuration:
    """What a model's own files say of generating with it."""

    stop_tokens: tuple[int, ...] = ()
    max_context: int | None = None
    head_size: int = 0


def find(model: Path, name: str) -> Path | None:
    """Return the file of that name beside the model, or above the `onnx` folder that holds it."""
    folders = [model.parent]
    if model.parent.name == "onnx":
        folders.append(model.parent.parent)
    return next((each / name for each in folders if (each / name).is_file()), None)


def configuration(model: Path) -> Configuration:
    """Read whichever of the configuration files are there."""
    found = Configuration()
    for path in filter(None, (find(model, name) for name in _CONFIGURATIONS)):
        stated = _read(path)
        if isinstance(stated.model, _Stated):
            stated = stated.model
        stop = stated.eos_token_id
        stop_tokens = (stop,) if isinstance(stop, int) else tuple(stop or found.stop_tokens)
        limit = stated.max_position_embeddings or stated.n_positions or stated.context_length
        head_size = stated.decoder.head_size if isinstance(stated.decoder, _Stated) else None
        found = Configuration(stop_tokens, limit or found.max_context, head_size or found.head_size)
    return found


def _read(path: Path) -> _Stated:
    try:
        text, _ = webencodings.decode(path.read_bytes(), "utf-8")
        # Python's writer, which Transformers uses, allows Infinity. msgspec's reader does not.
        return msgspec.convert(json.loads(text), _Stated)
    except (OSError, ValueError, msgspec.ValidationError) as error:
        raise ModelError(
            f"{path} cannot be read as the model's configuration: {error}. Correct it, or move it."
        ) from None
