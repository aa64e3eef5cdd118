"""Why a request gets no answer. Each protocol writes this in its own form."""

import logging
import traceback

from routetune.configs.errors import InputError, MachineError

_log = logging.getLogger("uvicorn.error")


class Refusal(Exception):
    """An HTTP status, a message with the cause and the fix, and any field that is at fault."""

    def __init__(self, status: int, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        self.field = field


def bad_field(field: str, fault: str) -> Refusal:
    """A 400 whose message begins with the field's name."""
    return Refusal(400, f"'{field}' {fault}", field)


def refusal_for(error: Exception) -> Refusal:
    """What the client is told of an error. One that is not the client's is also logged."""
    if isinstance(error, Refusal):
        return error
    if isinstance(error, InputError):
        return Refusal(400, str(error))
    if isinstance(error, MachineError):
        _log.error("%s", error)
        return Refusal(503, str(error))
    # The message of an unforeseen error may quote the request, so it is left out.
    frames = "".join(traceback.format_tb(error.__traceback__))
    _log.error("A request failed with %s at:\n%s", type(error).__name__, frames)
    return Refusal(500, "The server failed on this request. Its log has the traceback.")
