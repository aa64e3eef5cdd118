"""OpenAI's API, as its `openai` client speaks it."""

from starlette.responses import Response

from routetune.serving.endpoint import Protocol, Route
from routetune.serving.exchange import Exchange, json_response
from routetune.serving.openai import chat, completions, embeddings, transcriptions
from routetune.serving.refusals import Refusal

_ERROR_TYPES = {429: "rate_limit_error", 500: "server_error", 503: "server_error"}
_ERROR_CODES = {401: "invalid_api_key", 429: "rate_limit_exceeded"}


async def _models(exchange: Exchange) -> Response:
    listed = [_described(exchange, name) for name in exchange.site.models]
    return json_response({"object": "list", "data": listed})


async def _model(exchange: Exchange) -> Response:
    return json_response(_described(exchange, exchange.request.path_params["model"]))


def _described(exchange: Exchange, name: str) -> object:
    return {
        "id": name,
        "object": "model",
        "created": exchange.site.started,
        "owned_by": "routetune",
        "task": exchange.site.model(name).engine.task,
    }


def _error(refusal: Refusal) -> object:
    is_unknown_model = (refusal.status, refusal.field) == (404, "model")
    return {
        "error": {
            "message": refusal.message,
            "type": _ERROR_TYPES.get(refusal.status, "invalid_request_error"),
            "param": refusal.field,
            "code": "model_not_found" if is_unknown_model else _ERROR_CODES.get(refusal.status),
        }
    }


PROTOCOL = Protocol(
    routes=[
        Route("GET", "/v1/models", _models),
        Route("GET", "/v1/models/{model}", _model),
        Route("POST", "/v1/embeddings", embeddings.answer),
        Route("POST", "/v1/chat/completions", chat.answer),
        Route("POST", "/v1/completions", completions.answer),
        Route("POST", "/v1/audio/transcriptions", transcriptions.answer, takes_uploads=True),
    ],
    error_form=_error,
)
