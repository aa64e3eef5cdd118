"""What an option is. options.py lists them."""

from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from routetune.configs.kinds import Kind


class Sent(Enum):
    """How a request to the service gives an option."""

    NEVER = "never"
    AS_TEXT = "as text"
    AS_FILE = "as one uploaded file"
    AS_FOLDER = "as uploaded files, which make a folder"


@dataclass(frozen=True)
class Option:
    """A flag, a key of a sweep file, an argument of `routetune.sweep` and a field of a request."""

    name: str
    """As in a sweep file. The flag has `-` for `_`."""
    setting: str
    """The field of `Settings` that it sets."""
    kind: Kind
    help: str
    sent: Sent = Sent.NEVER
    bare_value: str | None = None
    """What the flag means with no value after it, where that is allowed."""

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")


def option(kind: Kind, default: object, help: str, **details: Any) -> Any:
    """Declare a setting and its option at once. `details` are further fields of `Option`."""
    metadata = {"kind": kind, "help": help, **details}
    if default == {}:
        return field(default_factory=dict, metadata=metadata)
    return field(default=default, metadata=metadata)
