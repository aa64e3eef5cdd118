"""The routes that no protocol has: images, entities, health and metrics."""

import asyncio
import io
from collections.abc import Awaitable, Callable
from typing import Annotated, Any

import msgspec
import numpy as np
import prometheus_client
from starlette.responses import Response

from routetune.evaluators.data.raw import image_files
from routetune.evaluators.data.raw.processor import data_library
from routetune.evaluators.model.tensors import Array
from routetune.evaluators.tasks.detect.detections import USUAL_THRESHOLD
from routetune.serving.endpoint import Protocol, Route
from routetune.serving.exchange import Exchange, json_response, uploaded
from routetune.serving.fields import Count, Fields
from routetune.serving.refusals import Refusal


class _Image(Fields):
    image: Any


class _Classifying(_Image):
    top_k: Count = 1


class _Detecting(_Image):
    threshold: Annotated[float, msgspec.Meta(ge=0, le=1)] = USUAL_THRESHOLD


class _Tagging(Fields):
    inputs: str | list[str]
    truncate: bool | None = None


async def _answer_image(exchange: Exchange, call: str, form: type[_Image]) -> Any:
    """The form's other fields are the call's options."""
    options = msgspec.structs.asdict(await exchange.form(form))
    image = uploaded("image", options.pop("image"))
    model = exchange.enter(exchange.named, call, "image")
    try:
        await asyncio.to_thread(image_files.require_size, image, "'image'", exchange.limits.pixels)
    except image_files.TooManyPixels as error:
        raise Refusal(413, f"{error} --max-pixels sets the limit.", "image") from None
    return await model.call(call, image, **options)


def _as_json(call: str, form: type[_Image]) -> Callable[[Exchange], Awaitable[Response]]:
    async def answer(exchange: Exchange) -> Response:
        return json_response(await _answer_image(exchange, call, form))

    return answer


async def _segment(exchange: Exchange) -> Response:
    classes = await _answer_image(exchange, "segment", _Image)
    return Response(await asyncio.to_thread(_png, classes), media_type="image/png")


def _png(classes: Array) -> bytes:
    """In shades of grey, each of which is a class's number."""
    file = io.BytesIO()
    shades = classes.astype(np.uint8 if classes.max() < 256 else np.uint16)
    data_library("PIL.Image").fromarray(shades).save(file, "PNG", compress_level=1)
    return file.getvalue()


async def _tag(exchange: Exchange) -> Response:
    asked = exchange.json(_Tagging)
    if isinstance(asked.inputs, list):
        exchange.limits.require_items("inputs", asked.inputs)
    model = exchange.enter(exchange.named, "tag")
    return json_response(await model.call("tag", asked.inputs, truncate=asked.truncate))


async def _labels(exchange: Exchange) -> Response:
    return json_response(list(exchange.site.model(exchange.named).engine.labels))


async def _health(exchange: Exchange) -> Response:
    if exchange.site.is_ready:
        return json_response({"status": "ok"})
    return json_response({"status": "loading"}, 503)


async def _metrics(exchange: Exchange) -> Response:
    content = prometheus_client.generate_latest(exchange.site.metrics.registry)
    return Response(content, media_type=prometheus_client.CONTENT_TYPE_LATEST)


def _error(refusal: Refusal) -> object:
    """As the tuning service writes it."""
    return {"detail": refusal.message} | ({"field": refusal.field} if refusal.field else {})


_UPLOAD = {"takes_uploads": True, "names_model": True}
PROTOCOL = Protocol(
    routes=[
        Route("POST", "/images/classify", _as_json("classify", _Classifying), **_UPLOAD),
        Route("POST", "/images/detect", _as_json("detect", _Detecting), **_UPLOAD),
        Route("POST", "/images/embed", _as_json("embed", _Image), **_UPLOAD),
        Route("POST", "/images/segment", _segment, **_UPLOAD),
        Route("POST", "/tag", _tag, names_model=True),
        Route("GET", "/labels", _labels, names_model=True),
        Route("GET", "/healthz", _health, is_public=True),
        Route("GET", "/metrics", _metrics),
    ],
    error_form=_error,
)
