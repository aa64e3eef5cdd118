"""Work that is done for several requests at once, and must fail only those that are at fault."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from routetune.evaluators.model.tensors import Tensors
from routetune.evaluators.tasks.itemwise.request import Request, Row


def outcomes(batch: Sequence[Row]) -> list[tuple[Row, Tensors | Exception]]:
    """Run a batch. If it fails, each request in it is tried alone."""
    try:
        return list(zip(batch, batch[0].request.batcher.run(batch), strict=True))
    except Exception as error:
        requests = dict.fromkeys(row.request for row in batch)
        if len(requests) == 1:
            return [(batch[0], error)]
    alone = ([row for row in batch if row.request is request] for request in requests)
    return [outcome for rows in alone for outcome in outcomes(rows)]


def rows_of_texts(requests: Sequence[Request[Any]]) -> Iterator[tuple[Request[Any], Row]]:
    """Tokenize lone texts, in one call for each set of options. A call that fails gives no rows."""
    while requests:
        batcher, options = requests[0].batcher, requests[0].options
        alike: list[Request[Any]] = []
        others: list[Request[Any]] = []
        for each in requests:
            (alike if each.batcher is batcher and each.options == options else others).append(each)
        with suppress(Exception):
            rows = batcher.feed.rows([each.text for each in alike], 0, **options)
            yield from zip(alike, rows, strict=True)
        requests = others
