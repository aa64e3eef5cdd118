"""Reads texts from .txt, .jsonl and .csv files, as people and spreadsheets save them."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from routetune.evaluators.data import tables
from routetune.evaluators.data.raw import queries
from routetune.evaluators.errors import ModelError, some

_LARGEST_FILE_BYTES = 64 << 20
# In order of preference: a table with 'text' and 'question' is read by 'text'.
_TEXT_HEADINGS = (
    r"texts?",
    r"sentences?|prompts?|query|queries|questions?|reviews?|content|inputs?|documents?",
)
# The headings of a pair's first and second text, in order of preference.
_PAIR_HEADINGS = (
    (r"(sentence|text|question)[ _]?[1a]", r"(sentence|text|question)[ _]?[2b]"),
    (r"text", r"text[ _]?pair"),
    (r"premises?", r"hypothes[ie]s"),
    (r"query|queries|questions?", r"passages?|documents?|docs?|contexts?"),
    (r"query|queries|questions?", r"texts?|sentences?|answers?"),
)
_LABEL_HEADING = r"labels?|class|target|relevance"
_ID_HEADING = r"((sample|text|row)[ _]?)?(id|idx|key)"

Item = str | tuple[str, str]
"""A text, or a pair of texts that a model reads together."""
Columns = tuple[int, ...]


@dataclass(frozen=True)
class Texts:
    """The texts of one file."""

    texts: Sequence[Item]
    labels: list[str] | None = None
    """One for each text, where the file has a column of them."""
    ids: list[str] | None = None
    """What a file of labels would call each, where the file has a column of them."""
    column: str | None = None
    """The heading or key that the texts were taken from, if there were others."""
    second_column: str | None = None
    """That of each pair's second text."""


def read(path: Path, *, takes_pairs: bool = False) -> Texts:
    """Every text in the file that is not blank. Pairs are read as such if they are taken."""
    if path.is_file() and path.stat().st_size > _LARGEST_FILE_BYTES:
        raise ModelError(f"{path} is over 64 MiB. Give a few thousand of its texts.")
    content, suffix = tables.content_of(path), path.suffix.lower()
    if suffix == ".txt":
        found = Texts([line.strip() for line in content.split("\n") if line.strip()])
    elif suffix in (".csv", ".tsv"):
        found = _table(path, content, takes_pairs)
    else:
        found = _json_lines(path, content, takes_pairs)
    if not found.texts:
        raise ModelError(f"{path} holds no text. Write one text on each line.")
    return found


def _json_lines(path: Path, content: str, takes_pairs: bool) -> Texts:
    records: list[tuple[int, queries.Record]] = []
    for number, line in enumerate(content.split("\n"), 1):
        if not line.strip():
            continue
        try:
            value = json.loads(line.strip())
        except (ValueError, RecursionError) as error:
            raise ModelError(
                f"Line {number} of {path} is not JSON ({getattr(error, 'msg', 'too deep')}). Write "
                'each line as {"text": "…"}.'
            ) from None
        if takes_pairs and isinstance(value, list) and len(value) == 2:
            value = {"text": value[0], "text_pair": value[1]}
        written = value if isinstance(value, dict) else {"text": value}
        record: queries.Record = {key.strip().casefold(): each for key, each in written.items()}
        where = f"Line {number} of {path}"
        records += [
            (number, r) for r in (queries.pairs(record, where) if takes_pairs else [record])
        ]
    keys = list(dict.fromkeys(key for _, record in records for key in record))
    if not keys:
        return Texts([])
    columns = _text_columns(path, keys, takes_pairs)
    if not columns and len(keys) > 1:
        raise _unclear(path, keys)
    columns = columns or (0,)
    for number, record in records:
        for key in (keys[column] for column in columns):
            if not isinstance(record.get(key), str):
                raise ModelError(f"Line {number} of {path} has no text as '{key}'. Give it one.")
    rows = [[_cell(record.get(each)) for each in keys] for _, record in records]
    return _from_rows(path, keys, rows, columns)


def _cell(value: object) -> str:
    return "" if value is None else str(value)


def _table(path: Path, content: str, takes_pairs: bool) -> Texts:
    """The column under a known heading. A table of one column needs no heading."""
    header, body = tables.read(path, content, lambda row: _text_columns(path, row, takes_pairs))
    if not header:
        if any(len(row) > 1 for row in body):
            raise _unclear(path, next(row for row in body if len(row) > 1))
        for row in body[: tables.SHORT_TITLE_ROWS]:
            if _text_columns(path, row, takes_pairs):
                raise ModelError(
                    f"'{row[0]}' in {path} could be a text, or a heading below a title. Make "
                    "'text' the first line, with only texts below it."
                )
        if body and _headed(body[0], f"{_LABEL_HEADING}|{_ID_HEADING}"):
            raise _unclear(path, body[0])
        return Texts([row[0] for row in body])
    for row in body:
        if len(row) > len(header):
            raise ModelError(
                f"The row '{row[0][:40]}…' of {path} has more cells than the header. Put each "
                "text in double quotes, or save one on each line of a .txt file."
            )
    filled = [row + [""] * (len(header) - len(row)) for row in body]
    return _from_rows(path, header, filled, _text_columns(path, header, takes_pairs))


def _text_columns(path: Path, header: Sequence[str], takes_pairs: bool) -> Columns:
    """Two for pairs, one for single texts, or none."""
    singles = [(pattern,) for pattern in _TEXT_HEADINGS]
    for patterns in [*(_PAIR_HEADINGS if takes_pairs else ()), *singles]:
        found = [_headed(header, pattern) for pattern in patterns]
        if all(found):
            columns = tuple(column for each in found for column in each)
            if len(columns) > len(patterns):
                raise _unclear(path, [header[column] for column in columns])
            return columns
    return ()


def _headed(header: Sequence[str], pattern: str) -> list[int]:
    return [n for n, heading in enumerate(header) if re.fullmatch(pattern, heading.casefold())]


def _from_rows(path: Path, header: Sequence[str], rows: list[list[str]], columns: Columns) -> Texts:
    rows = [row for row in rows if any(row[column].strip() for column in columns)]
    items: list[Item] = []
    for row in rows:
        first, *rest = (row[column].strip() for column in columns)
        if not (first and all(rest)):
            shown = (first or rest[0])[:40]
            raise ModelError(f"The pair with '{shown}' in {path} has only one text. Give it both.")
        items.append((first, rest[0]) if rest else first)
    labels, ids = (
        [row[found[0]] for row in rows] if (found := _headed(header, pattern)) else None
        for pattern in (_LABEL_HEADING, _ID_HEADING)
    )
    names = [header[column].casefold() for column in columns if sum(map(bool, header)) > 1]
    return Texts(items, labels, ids, *names)


def _unclear(path: Path, headings: Sequence[str]) -> ModelError:
    shown = some([f"'{heading[:30]}'" for heading in headings])
    return ModelError(
        f"It is not clear where the texts of {path} are: it begins with {shown}. Name just one "
        "column or key 'text', or save one text on each line of a .txt file."
    )
