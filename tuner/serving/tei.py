"""The routes of Hugging Face's Text Embeddings Inference. `?model=` chooses among several."""

from typing import Literal

import numpy as np
from starlette.responses import Response

from routetune.evaluators.tasks.classify.logits import sigmoid
from routetune.serving import arrays, vectors
from routetune.serving.endpoint import Protocol, Route
from routetune.serving.exchange import Exchange, json_response
from routetune.serving.fields import Count, Fields
from routetune.serving.refusals import Refusal, bad_field
from routetune.serving.site import Model

_ERROR_TYPES = {429: "Overloaded", 500: "Backend", 503: "Unhealthy"}


class _Cutting(Fields, kw_only=True):
    truncate: bool | None = None
    truncation_direction: Literal["left", "Left", "right", "Right"] | None = None


class _Embedding(_Cutting):
    inputs: str | list[str]
    prompt_name: str | None = None
    normalize: bool = True
    dimensions: Count | None = None


class _Reranking(_Cutting):
    query: str
    texts: list[str]
    raw_scores: bool = False
    return_text: bool = False


class _HubParameters(Fields):
    top_k: Count | None = None


class _Prediction(_Cutting):
    inputs: str | list[str | list[str]]
    raw_scores: bool = False
    parameters: _HubParameters | None = None
    """`huggingface_hub` always sends these, and then reads the answer as that of a batch."""


async def _embed(exchange: Exchange) -> Response:
    asked = exchange.json(_Embedding)
    texts = [asked.inputs] if isinstance(asked.inputs, str) else asked.inputs
    exchange.limits.require_items("inputs", texts)
    model = exchange.enter(exchange.named, "embed", "text")
    options = {} if asked.prompt_name is None else {"prompt_name": asked.prompt_name}
    found = await model.call("embed", texts, truncate=_truncates(asked, model), **options)
    found = vectors.shortened(found, asked.dimensions)
    found = vectors.normalized(found) if asked.normalize else found
    return await arrays.aside(found.nbytes, json_response, found)


async def _rerank(exchange: Exchange) -> Response:
    asked = exchange.json(_Reranking)
    exchange.limits.require_items("texts", asked.texts)
    model = exchange.enter(exchange.named, "rerank", "text")
    truncate = _truncates(asked, model)
    logits = await model.call(
        "rerank", asked.query, asked.texts, truncate=truncate, raw_scores=True
    )
    scores = logits if asked.raw_scores else sigmoid(logits)
    ranks = [
        {"index": n, "score": scores[n]} | ({"text": asked.texts[n]} if asked.return_text else {})
        for n in np.argsort(-logits, kind="stable")
    ]
    return json_response(ranks)


async def _predict(exchange: Exchange) -> Response:
    asked = exchange.json(_Prediction)
    items, is_batch = _sequences(asked.inputs)
    exchange.limits.require_items("inputs", items)
    model = exchange.enter(exchange.named, "classify", "text")
    found = await model.call(
        "classify",
        items,
        top_k=asked.parameters and asked.parameters.top_k,
        truncate=_truncates(asked, model),
        raw_scores=asked.raw_scores,
    )
    return json_response(found if is_batch or asked.parameters is not None else found[0])


def _sequences(inputs: str | list[str | list[str]]) -> tuple[list[str | tuple[str, ...]], bool]:
    """The texts and pairs, and whether they are a batch. A list of two texts is one pair."""
    listed = [inputs] if isinstance(inputs, str) else inputs
    is_batch = all(isinstance(each, list) for each in listed)
    sequences = listed if is_batch else [listed]
    if not all(len(each) in (1, 2) and all(isinstance(t, str) for t in each) for each in sequences):
        raise bad_field(
            "inputs", 'must be a text, a pair ["a", "b"], or a batch [["a"], ["b", "c"]].'
        )
    return [
        str(each[0]) if len(each) == 1 else tuple(map(str, each)) for each in sequences
    ], is_batch


def _truncates(asked: _Cutting, model: Model) -> bool:
    """The protocol cuts a long text unless it is told not to."""
    steps = model.engine.processor.text
    side = "left" if steps and steps.cuts_left else "right"
    if (asked.truncation_direction or side).lower() != side:
        raise bad_field(
            "truncation_direction", f"must be {side}, where this model's texts are cut."
        )
    return asked.truncate is not False


def _error(refusal: Refusal) -> object:
    return {"error": refusal.message, "error_type": _ERROR_TYPES.get(refusal.status, "Validation")}


PROTOCOL = Protocol(
    routes=[
        Route("POST", "/embed", _embed, names_model=True),
        Route("POST", "/rerank", _rerank, names_model=True),
        Route("POST", "/predict", _predict, names_model=True),
    ],
    error_form=_error,
)
