"""Tells an error as the sender of a request should hear it."""

import re
from pathlib import Path

from routetune.routes.errors import RouteError

_NO_SUCH_FILE = "does not exist. Check the path, or copy it there."


def refusal_document(error: Exception, uploads: Path) -> dict[str, str]:
    """Its message as `detail`, and the `field` that is at fault, where that can be told."""
    document = {"detail": as_sent(str(error), uploads)}
    if isinstance(error, RouteError):
        document["field"] = "routes"
    elif match := re.search(rf"(weight file )?{_upload_folder(uploads)}(\w+)", str(error)):
        document["field"] = "weights" if match[1] else match[2]
    return document


def as_sent(message: str, uploads: Path) -> str:
    """A message that names uploaded files as their sender knows them."""
    message = re.sub(_upload_folder(uploads) + "(model/)?", "", message)
    return message.replace(_NO_SUCH_FILE, "was not uploaded. Send it too.")


def _upload_folder(uploads: Path) -> str:
    return re.escape(f"{uploads}/") + "[0-9a-f]+/"
