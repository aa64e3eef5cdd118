"""Tells an error as the sender of a request should hear it."""

import re
from pathlib import Path

from routetune.configs.errors import InputError
from routetune.routes.errors import RouteError

_NO_SUCH_FILE = "does not exist. Check the path, or copy it there."


def refusal_document(error: Exception, uploads: Path) -> dict[str, str]:
    """Its message as `detail`, and the `field` that is at fault, where that can be told."""
    document = {"detail": as_sent(str(error), uploads)}
    if field := _field(error, uploads):
        document["field"] = field
    return document


def as_sent(message: str, uploads: Path) -> str:
    """A message that names uploaded files as their sender knows them, and no folder of ours."""
    message = re.sub(_upload_folder(uploads) + r"model(?![\w/])", "the model's files", message)
    message = re.sub(_upload_folder(uploads) + "(model/)?", "", message)
    root = re.escape(str(uploads.parent))
    message = re.sub(rf"{root}(?![\w/-])", "The work folder", re.sub(f"{root}/", "", message))
    return message.replace(_NO_SUCH_FILE, "was not uploaded. Send it too.")


def _field(error: Exception, uploads: Path) -> str | None:
    if isinstance(error, InputError) and error.option:
        return error.option
    if isinstance(error, RouteError):
        return "routes"
    if "Use smaller shapes" in str(error):  # The reference ran out of memory or of time.
        return "dim"
    match = re.search(rf"(weight file )?{_upload_folder(uploads)}(\w+)(\S*)", str(error))
    if match is None:
        return None
    is_described = match[2] == "model" and re.search(r"\.(json|jinja)\b", match[3])
    return "weights" if match[1] else "processor" if is_described else match[2]


def _upload_folder(uploads: Path) -> str:
    return re.escape(f"{uploads}/") + "[0-9a-f]+/"
