"""One request, as a protocol's handler sees it."""

import asyncio
from contextlib import ExitStack
from typing import TypeVar

from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Message

from routetune.serving import fields
from routetune.serving.arrays import to_json
from routetune.serving.refusals import Refusal, bad_field
from routetune.serving.site import Model, Reading, Site

T = TypeVar("T")
_MOST_PARTS = 32


class Exchange:
    """It holds its body's memory and its place in a queue until it is released."""

    def __init__(self, request: Request, site: Site) -> None:
        self.request = request
        self.site = site
        self.limits = site.limits
        self.body = b""
        self.model_name = ""
        self.held = ExitStack()

    async def receive_body(self, most_bytes: int, flag: str) -> None:
        """Refuse one that is too large as soon as that is known."""
        headers = self.request.headers
        if headers.get("content-encoding", "identity") != "identity":
            raise fields.unsupported("Content-Encoding")
        stated, size, pieces, has_more = int(headers.get("content-length", 0)), 0, [], True
        while has_more and max(stated, size) <= most_bytes:
            message = await self._next_message()
            pieces.append(message.get("body", b""))
            self.held.enter_context(self.site.bodies.holding(len(pieces[-1])))
            size += len(pieces[-1])
            has_more = message.get("more_body", False)
        if max(stated, size) > most_bytes:
            raise Refusal(
                413,
                f"The body is over the limit of {most_bytes:,} bytes. Send less, or raise {flag}.",
            )
        self.body = b"".join(pieces)

    def json(self, form: type[T]) -> T:
        """The body's fields."""
        return fields.from_json(self.body, form)

    @property
    def named(self) -> str | None:
        """The model that the URL names, in its path or its query."""
        return self.request.path_params.get("model") or self.request.query_params.get("model")

    async def form(self, form: type[T]) -> T:
        """The fields of a multipart body. A file is its bytes."""

        async def whole_body() -> Message:
            return {"type": "http.request", "body": self.body}

        unreadable = Refusal(400, "The body is no multipart form. Send one, as curl -F does.")
        if not self.request.headers.get("content-type", "").lower().startswith("multipart/"):
            raise unreadable
        reading = Request(self.request.scope, whole_body)
        try:
            async with reading.form(max_files=_MOST_PARTS, max_fields=_MOST_PARTS) as parts:
                given = [
                    (name, await part.read() if isinstance(part, UploadFile) else part)
                    for name, part in parts.multi_items()
                ]
        except (HTTPException, ValueError, LookupError):
            raise unreadable from None
        return fields.from_texts(given, form)

    def enter(self, name: str | None, call: str, reading: Reading | None = None) -> Model:
        """Take a place in the queue of the model that will answer."""
        model = self.site.model(name, call, reading)
        self.model_name = model.name
        self.held.enter_context(model.queue.holding())
        return model

    def release(self) -> None:
        """Give back its place. A client that is slow to read its answer then holds up no one."""
        self.held.close()
        self.body = b""

    async def _next_message(self) -> Message:
        try:
            async with asyncio.timeout(self.limits.stall_s):
                message = await self.request.receive()
        except TimeoutError:
            raise Refusal(408, "The body stopped coming. Send the request again.") from None
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        return message


def json_response(document: object, status: int = 200) -> Response:
    """NumPy's arrays and numbers are written as lists and numbers."""
    return Response(to_json(document), status, media_type="application/json")


def uploaded(field: str, value: object) -> bytes:
    """The content of a file in a form. A text there might be meant as a path or a URL."""
    if not isinstance(value, bytes):
        raise bad_field(field, f"must be an uploaded file, as with curl -F {field}=@FILE.")
    return value
