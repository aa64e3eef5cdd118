"""Where samples come from, and functions that the user names."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from routetune.configs import values

_DATA_LOADER = "load_data"  # The function that Polygraphy looks for in a data loader script.
_FUNCTION = re.compile(r"(.+\.py|[^\W\d][\w.]*):[^\W\d]\w*")


@dataclass(frozen=True)
class Source:
    """A file or a folder; or one sample as a file for each tensor; or a function."""

    path: str = ""
    files: dict[str, str] = field(default_factory=dict)
    function: str = ""


def is_function(written: str) -> bool:
    """Whether the text has the form `module:function`."""
    return _FUNCTION.fullmatch(written) is not None


def function(written: str, folder: Path) -> str:
    """Return `module:name` or `/absolute/file.py:name`. A module in the folder comes first."""
    module, _, name = written.rpartition(":")
    if module.endswith(".py"):
        return f"{folder / Path(module).expanduser()}:{name}"
    base = folder.joinpath(*module.split("."))
    found = [path for path in (base.with_suffix(".py"), base / "__init__.py") if path.is_file()]
    return f"{found[0]}:{name}" if found else written


def sources(value: object, folder: Path) -> tuple[Source, ...]:
    """Read one source of samples, or a list of them."""
    return tuple(_source(entry, folder) for entry in values.several(value))


def _source(value: object, folder: Path) -> Source:
    whole = values.path(value, folder)
    if whole.suffix == ".py" and whole.is_file():
        return Source(function=f"{whole}:{_DATA_LOADER}")
    if not isinstance(value, str) or ":" not in value or os.path.exists(whole):  # noqa: PTH110
        return Source(str(whole))
    if is_function(value) and not (folder / value.rpartition(":")[2]).is_file():
        return Source(function=function(value, folder))
    named = values.by_name(value, "write each file as name:file.bin, with commas between inputs.")
    return Source(files={name: str(values.path(file, folder)) for name, file in named.items()})
