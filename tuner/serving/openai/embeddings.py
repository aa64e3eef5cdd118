"""`/v1/embeddings`."""

import asyncio
import base64
from typing import Any, Literal

from starlette.responses import Response

from routetune.serving import arrays, vectors
from routetune.serving.exchange import Exchange, json_response
from routetune.serving.fields import Count, ModelChoice
from routetune.serving.refusals import bad_field


class _Asked(ModelChoice, kw_only=True):
    input: str | list[str | int | list[int]]
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: Count | None = None
    truncate: bool | None = None
    """As `embed` takes it. It is not OpenAI's."""
    user: str | None = None
    """It names the caller's own user, and asks nothing of the answer."""


async def answer(exchange: Exchange) -> Response:
    """The vectors that `embed` gives."""
    asked = exchange.json(_Asked)
    texts = [asked.input] if isinstance(asked.input, str) else asked.input
    exchange.limits.require_items("input", texts)
    if not all(isinstance(text, str) for text in texts):
        raise bad_field("input", "must be texts. A client's token ids are another tokenizer's.")
    model = exchange.enter(asked.model, "embed", "text")
    future: Any = model.engine.submit("embed", texts, truncate=asked.truncate)
    found = vectors.shortened(await asyncio.wrap_future(future), asked.dimensions)
    exchange.site.metrics.count_tokens(model.name, future.tokens, 0)
    rows = list(found)
    if asked.encoding_format == "base64":
        rows = [base64.b64encode(row.astype("<f4").tobytes()).decode() for row in found]
    data = [{"object": "embedding", "index": n, "embedding": row} for n, row in enumerate(rows)]
    usage = {"prompt_tokens": future.tokens, "total_tokens": future.tokens}
    document = {"object": "list", "data": data, "model": model.name, "usage": usage}
    to_write = 0 if asked.encoding_format == "base64" else found.nbytes
    return await arrays.aside(to_write, json_response, document)
