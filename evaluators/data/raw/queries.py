"""Reads a JSON object of one query and its passages, as rerankers' data sets hold them."""

import re
from collections.abc import Mapping

from routetune.evaluators.errors import ModelError

Record = Mapping[str, object]
_QUERY = r"query|question|anchor"
_LABELS = r"labels?|relevances?"
_TEXT = r"text|passage|document|content"
_PASSAGES = r"passages?|documents?|docs?|texts?|contexts?|candidates?"
_POSITIVE, _NEGATIVE = (
    r"pos|positives?|positive_passages",
    r"neg|(hard_)?negatives?|negative_passages",
)


def pairs(record: Record, where: str) -> list[Record]:
    """A record for each passage of such an object. Any other is returned as it is."""
    query = _under(record, _QUERY)
    lists = [each for each in _all_under(record, _PASSAGES) if isinstance(each, list)]
    positive, negative = _texts_under(record, _POSITIVE), _texts_under(record, _NEGATIVE)
    if query is None or not (lists or positive or negative):
        return [record]
    if lists:
        passages, given = lists[0], _under(record, _LABELS)
        labels = [None] * len(passages) if given is None else given
        if not isinstance(labels, list) or len(labels) != len(passages):
            raise ModelError(f"{where} has {len(passages)} passages. Give it a label for each.")
    else:
        passages, labels = [*positive, *negative], [1] * len(positive) + [0] * len(negative)
    found = [_pair(query, *each) for each in zip(passages, labels, strict=True)]
    return [each for each in found if str(each["passage"]).strip()]


def _pair(query: object, passage: object, label: object) -> Record:
    """A passage may be an object, with its text and its label."""
    if isinstance(passage, dict):
        own = {key.strip().casefold(): value for key, value in passage.items()}
        passage, label = _under(own, _TEXT), _under(own, _LABELS) if label is None else label
    return {"query": query, "passage": passage} | ({} if label is None else {"label": label})


def _texts_under(record: Record, pattern: str) -> list[object]:
    """A number under such a key is a classifier's label."""
    values = (each for each in _all_under(record, pattern) if isinstance(each, str | list))
    return [text for each in values for text in (each if isinstance(each, list) else [each])]


def _all_under(record: Record, pattern: str) -> list[object]:
    return [v for key, v in record.items() if re.fullmatch(pattern, key) and v is not None]


def _under(record: Record, pattern: str) -> object:
    return next(iter(_all_under(record, pattern)), None)
