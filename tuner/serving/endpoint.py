"""What happens around every handler: the token, the limits, errors, and clients that go away."""

import asyncio
import time
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from routetune.serving import fields, listening
from routetune.serving.arrays import to_json
from routetune.serving.exchange import Exchange, json_response
from routetune.serving.refusals import Refusal, refusal_for
from routetune.serving.site import Site

Events = AsyncIterator[bytes]
"""The data of server-sent events."""
Handler = Callable[[Exchange], Awaitable[Response | Events]]
ErrorForm = Callable[[Refusal], object]

_CLIENT_LEFT = 499  # As nginx logs it.
_RETRY = {"Retry-After": "1"}
_ERROR_HEADERS: Mapping[int, Mapping[str, str]] = {
    401: listening.CHALLENGE,
    429: _RETRY,
    503: _RETRY,
}
_STREAM_HEADERS = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-cache")]


@dataclass(frozen=True)
class Route:
    """A method and a path, and what answers them."""

    method: str
    path: str
    handler: Handler
    is_public: bool = False
    takes_uploads: bool = False
    """If not, its body is held to the smaller limit on texts."""
    names_model: bool = False
    """Whether it takes `?model=`. No route takes any other query."""


@dataclass(frozen=True)
class Protocol:
    """Routes that write their errors in one form."""

    routes: Sequence[Route]
    error_form: ErrorForm


@dataclass(frozen=True)
class Endpoint:
    """A route, as an ASGI application."""

    route: Route
    error_form: ErrorForm
    site: Site

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, exchange = time.perf_counter(), Exchange(Request(scope, receive), self.site)
        try:
            with exchange.held:
                await self._admit(exchange)
                answering = self._answer(exchange, send)
                if not self.route.is_public:  # Those answer at once, and read no body.
                    answering = _while_connected(answering, receive)
                status = await answering
        except ClientDisconnect:
            status = _CLIENT_LEFT
        except Exception as error:
            status, document = self._told(error)
            response = json_response(document, status)
            response.headers.update(_ERROR_HEADERS.get(status, {}))
            await response(scope, receive, send)
        duration_s = time.perf_counter() - began
        self.site.metrics.count_request(self.route.path, exchange.model_name, status, duration_s)

    def _told(self, error: Exception) -> tuple[int, object]:
        refusal = refusal_for(error)
        # Its frames hold the request, in cycles that would wait for the garbage collector.
        traceback.clear_frames(error.__traceback__)
        error.__traceback__ = None
        return refusal.status, self.error_form(refusal)

    async def _admit(self, exchange: Exchange) -> None:
        request, route, limits = exchange.request, self.route, self.site.limits
        given = request.headers.get("authorization", "")
        if not (route.is_public or listening.has_token(given, self.site.token)):
            raise Refusal(401, listening.NO_TOKEN)
        if request.scope["query_string"]:
            form = fields.ModelChoice if route.names_model else fields.Fields
            fields.from_texts(request.query_params.multi_items(), form)
        if route.is_public:
            return
        if route.takes_uploads or limits.upload_bytes < limits.text_bytes:
            await exchange.receive_body(limits.upload_bytes, "--max-upload")
        else:
            await exchange.receive_body(limits.text_bytes, "--max-text")

    async def _answer(self, exchange: Exchange, send: Send) -> int:
        answer = await self.route.handler(exchange)
        if not isinstance(answer, Response):
            return await self._stream(answer, exchange, send)
        exchange.release()
        await answer(exchange.request.scope, exchange.request.receive, send)
        return answer.status_code

    async def _stream(self, events: Events, exchange: Exchange, send: Send) -> int:
        """The events are made at the model's pace, and sent at the client's."""
        unsent, has_news = bytearray(), asyncio.Event()

        async def make() -> int:
            try:
                async for event in events:
                    unsent.extend(b"data: %b\n\n" % event)
                    has_news.set()
            except Exception as error:
                status, document = self._told(error)
                unsent.extend(b"data: %b\n\n" % to_json(document))
                return status
            finally:
                exchange.release()
                has_news.set()
            return 200

        async with asyncio.TaskGroup() as tasks:
            making, has_more = tasks.create_task(make()), True
            await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
            while has_more:
                await has_news.wait()
                has_news.clear()
                body, has_more = bytes(unsent), not making.done()
                unsent.clear()
                await send({"type": "http.response.body", "body": body, "more_body": has_more})
        return making.result()


async def _while_connected(work: Awaitable[int], receive: Receive) -> int:
    """Cancel the work if the client goes away. After a body, that is the only message to come."""
    working = asyncio.current_task()
    assert working is not None

    def cancel(_: object) -> None:
        if not is_over:
            working.cancel()

    is_over, leaving = False, asyncio.ensure_future(receive())  # It ends with the answer, too.
    leaving.add_done_callback(cancel)
    try:
        return await work
    except asyncio.CancelledError:
        if leaving.done():
            working.uncancel()
            raise ClientDisconnect from None
        raise
    finally:
        is_over = True
