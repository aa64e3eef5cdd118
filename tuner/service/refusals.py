"""Tells an error as the sender of a request should hear it."""

import re
from pathlib import Path

from routetune.configs.errors import Correctable
from routetune.evaluators.errors import MissingFile


def refusal_document(error: Exception, uploads: Path) -> dict[str, str]:
    """Its message as `detail`, and the `field` that is at fault, where that can be told."""
    is_missing = isinstance(error, MissingFile)
    message = f"{error.args[0]} was not uploaded. Send it too." if is_missing else str(error)
    document = {"detail": as_sent(message, uploads)}
    if field := _field(error, uploads):
        document["field"] = field
    return document


def as_sent(message: str, uploads: Path) -> str:
    """A message that names uploaded files as their sender knows them, and no folder of ours."""
    message = re.sub(_upload_folder(uploads) + r"model(?![\w/])", "the model's files", message)
    message = re.sub(_upload_folder(uploads) + "(model/)?", "", message)
    root = re.escape(str(uploads.parent))
    return re.sub(rf"{root}(?![\w/-])", "The work folder", re.sub(f"{root}/", "", message))


def _field(error: Exception, uploads: Path) -> str | None:
    """The one that it was raised `about`, or else the one whose uploaded file it names."""
    if isinstance(error, Correctable) and error.option:
        return error.option
    match = re.search(rf"{_upload_folder(uploads)}(\w+)(\S*)", str(error))
    if match is None:
        return None
    # A processor's files are put beside the model.
    is_processor = match[1] == "model" and re.search(r"\.(json|jinja)\b", match[2])
    return "processor" if is_processor else match[1]


def _upload_folder(uploads: Path) -> str:
    return re.escape(f"{uploads}/") + "[0-9a-f]+/"
