"""Reads sweep files, routes files and presets."""

import re
import tomllib
from importlib import resources
from pathlib import Path
from typing import Any

import webencodings

from routetune.configs.errors import ConfigError, suggest

_LARGEST_FILE_BYTES = 1 << 20


def decode_text(data: bytes) -> str:
    """Decode UTF-8, or UTF-16 after a byte-order mark. Other bytes raise UnicodeDecodeError."""
    text: str = webencodings.decode(data, "utf-8", errors="strict")[0]
    return text


def read_text(path: Path) -> str:
    """Read a settings file as editors save it, with any line ends."""
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST_FILE_BYTES + 1)
        if len(data) > _LARGEST_FILE_BYTES:
            raise ConfigError(
                f"{path} is over 1 MiB, too large for a settings file. Check the path."
            )
        return re.sub(r"\r\n?", "\n", decode_text(data))
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None


def read_routes(path: Path) -> str:
    """Join a routes file's lines with spaces, leaving out `#` comments."""
    expression = " ".join(re.sub(r"#.*", "", read_text(path)).split())
    if not expression:
        raise ConfigError(f"{path} holds no routes. Write an expression such as fusion×precision.")
    return expression


def presets() -> dict[str, dict[str, Any]]:
    """The options of each preset that ships with routetune, by its name."""
    files = resources.files("routetune.configs.presets").iterdir()
    return {
        file.name.removesuffix(".toml"): tomllib.loads(file.read_text("utf-8"))
        for file in sorted(files, key=lambda file: file.name)
        if file.name.endswith(".toml")
    }


def read_config(source: str | Path) -> dict[str, Any]:
    """Return the table of a TOML file or, where no such file exists, of the named preset."""
    path = Path(source).expanduser()
    if not path.is_file() and str(source) in presets():
        return presets()[str(source)]
    if not path.exists() and not path.suffix:
        raise ConfigError(
            f"No file or preset is called '{source}'.{suggest(str(source), presets())} "
            f"The presets are {', '.join(presets())}."
        )
    written = read_text(path)
    try:
        return tomllib.loads(written)
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}. {_toml_advice(written)}") from None


def _toml_advice(written: str) -> str:
    if re.search("[“”‘’]", written):
        return "Replace its curly quotes with straight ones."
    if re.search("[\u00a0\u200b\u202f]", written):
        return "Replace its no-break or zero-width spaces with plain ones."
    return 'Write each setting once, as key = "value".'
