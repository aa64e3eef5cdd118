"""What can be wrong with a model, a back end or a route, and how to say it briefly."""

import re
from collections.abc import Sequence

from routetune.configs.errors import InputError

# ONNX Runtime puts the place in its own source, and the C++ signature there, before the cause.
_SOURCE_PLACE = re.compile(
    r"/\S+\.(?:h|cc|cu):\d+ (?:[^(]{0,300}\((?:[^()]|\([^()]*\))*\)(?: const)? )?"
)
_PREAMBLE = re.compile(r"^\[ONNXRuntimeError\] : \d+ : (?:FAIL : )?|Load model from .*? failed: ?")


class ModelError(InputError):
    """The model, its shapes or its samples are wrong."""


class MissingFile(ModelError):
    """A model's file is not there. Its one argument names that file."""

    def __str__(self) -> str:
        return f"{self.args[0]} does not exist. Check the path, or copy it there."


class UnfitScore(ModelError):
    """The task's default score cannot judge engines on these samples."""


class BackendError(InputError):
    """The back end or device that was asked for does not work here."""


class RouteFailure(Exception):
    """One route cannot be rewritten, built or run. This is a trial's result, not a fault."""

    def __init__(self, reason: str, refused_operators: tuple[str, ...] = ()) -> None:
        super().__init__(reason, refused_operators)
        self.reason = reason
        self.refused_operators = refused_operators

    def __str__(self) -> str:
        return self.reason


class InputsRefused(RouteFailure):
    """An engine refused the values of its inputs. In a user's call, that is their mistake."""


def first_line(error: object) -> str:
    """Shorten a runtime's message for a table. The log has all of it."""
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return _SOURCE_PLACE.sub("", _PREAMBLE.sub("", lines[0]))[:400]


def some(names: Sequence[str], most: int = 6) -> str:
    """List the first few, and count the rest."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")
