"""The files that exporters write beside a model: its settings, and its tokenizer.

A setting that changes the answers is applied, or else refused by its name.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from routetune.configs import encoding
from routetune.configs.files import decode_text
from routetune.evaluators.errors import ModelError, first_line

Table = Mapping[str, Any]
TOKENIZER = "tokenizer.json"


def find(folder: Path, name: str) -> Path:
    """The file of that name in a model's folder or, if that is called `onnx`, above it."""
    is_above = folder.name == "onnx" and not (folder / name).exists()
    return (folder.parent if is_above else folder) / name


def document(path: Path) -> Any:
    """What a JSON file holds. One that is not there is an empty table."""
    try:
        return json.loads(decode_text(path.read_bytes()))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, RecursionError) as error:
        raise ModelError(
            f"{path} cannot be read: {first_line(error)}. Download or save it again."
        ) from None


def stated(folder: Path, name: str) -> dict[str, Any]:
    """The settings in one of a model's files, less those that are null."""
    return {key: value for key, value in document(find(folder, name)).items() if value is not None}


def refuse(where: object, settings: Table, idle_values: Table) -> None:
    """Raise ModelError if one of these settings is neither empty nor at its idle value."""
    for name, idle in idle_values.items():
        if settings.get(name) not in (idle, None, [], {}):
            raise ModelError(
                f"{where} sets {name} to {json.dumps(settings[name]):.40}, which changes the "
                "answers and cannot be applied. To do without it, remove it from a copy of that "
                "folder, and sweep the copy."
            )


@contextmanager
def reading(folder: Path) -> Iterator[None]:
    """Turn whatever a setting of the wrong form raises into ModelError."""
    try:
        yield
    except ModelError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, encoding.DecodeError) as error:
        raise ModelError(
            f"The model's settings in {folder} are incomplete or wrong ({error!r}). Save them "
            "again with save_pretrained."
        ) from None
