"""Reads texts from .txt, .jsonl and .csv files, as people and spreadsheets save them."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from routetune.configs.files import decode_text
from routetune.evaluators.errors import ModelError, first_line, some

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
_LABEL_HEADING = r"labels?|class|target"
_SEPARATORS = (",", ";", "\t", "|")
_MOST_TITLE_ROWS = 20

Item = str | tuple[str, str]
"""A text, or a pair of texts that a model reads together."""
Columns = tuple[int, ...]


@dataclass(frozen=True)
class Texts:
    """The texts of one file."""

    texts: Sequence[Item]
    labels: list[str] | None = None
    """One for each text, where the file has a column of them."""
    column: str | None = None
    """The heading or key that the texts were taken from, if there were others."""
    second_column: str | None = None
    """That of each pair's second text."""


def content_of(path: Path) -> str:
    """A text file's content, with plain line ends."""
    try:
        if path.stat().st_size > _LARGEST_FILE_BYTES:
            raise ModelError(f"{path} is over 64 MiB. Give a few thousand of its texts.")
        content = re.sub(r"\r\n?", "\n", decode_text(path.read_bytes()))
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise ModelError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    if "\0" in content:
        raise ModelError(f"{path} holds NUL bytes, so it is not UTF-8 text. Save it again as that.")
    return content


def read(path: Path, *, takes_pairs: bool = False) -> Texts:
    """Every text in the file that is not blank. Pairs are read as such if they are taken."""
    content, suffix = content_of(path), path.suffix.lower()
    if suffix != ".txt" and (fenced := re.fullmatch(r"```\w*\n(.*)```\s*", content, re.DOTALL)):
        content = fenced[1]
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
    records = {}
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
        record = value if isinstance(value, dict) else {"text": value}
        records[number] = {key.strip().casefold(): entry for key, entry in record.items()}
    keys = list(dict.fromkeys(key for record in records.values() for key in record))
    if not keys:
        return Texts([])
    columns = _text_columns(path, keys, takes_pairs)
    if not columns and len(keys) > 1:
        raise _unclear(path, keys)
    columns = columns or (0,)
    for number, record in records.items():
        for key in (keys[column] for column in columns):
            if not isinstance(record.get(key), str):
                raise ModelError(f"Line {number} of {path} has no text as '{key}'. Give it one.")
    rows = [[_cell(record.get(each)) for each in keys] for record in records.values()]
    return _from_rows(path, keys, rows, columns)


def _cell(value: object) -> str:
    return "" if value is None else str(value)


def _table(path: Path, content: str, takes_pairs: bool) -> Texts:
    """The column under a known heading. A table of one column needs no heading."""
    content = re.sub(r"\Asep=.\n", "", content)
    csv.field_size_limit(_LARGEST_FILE_BYTES)
    readings, fault = [], ""
    for separator in ("\t",) if path.suffix.lower() == ".tsv" else _SEPARATORS:
        try:
            readings.append(_rows(content, separator))
        except csv.Error as error:
            fault = fault or first_line(error)
    headed = [found for rows in readings if (found := _below_heading(path, rows, takes_pairs))]
    if not headed:
        widest = max((rows[0] for rows in readings if rows), key=len, default=[])
        if fault and len(widest) < 2:
            raise ModelError(f"{path} is not a valid table ({fault}). Close its quotes.")
        if readings and all(len(row) == 1 for row in readings[0]) and len(widest) < 2:
            return Texts([row[0] for row in readings[0]])
        raise _unclear(path, widest)
    header, body, columns = max(headed, key=_fit)
    for row in body:
        if len(row) > len(header):
            raise ModelError(
                f"The row '{row[0][:40]}…' of {path} has more cells than the header. Put each "
                "text in double quotes, or save one on each line of a .txt file."
            )
    filled = [row + [""] * (len(header) - len(row)) for row in body]
    return _from_rows(path, header, filled, columns)


def _fit(table: tuple[list[str], list[list[str]], Columns]) -> tuple[int, bool]:
    """The right separator splits the header most, and no row further than that."""
    header, body, _ = table
    return len(header), all(len(row) <= len(header) for row in body)


def _rows(content: str, separator: str) -> list[list[str]]:
    """The rows that hold anything, without the empty cells at their ends."""
    # Tab-separated data sets leave the quotes within a text as they are.
    has_bare_quotes = separator == "\t" and re.search(r'(^|\t)"[^"\t\n]*"[^"\t\n]', content, re.M)
    reader = csv.reader(
        io.StringIO(re.sub(r'"[ \xa0]+$', '"', content, flags=re.M)),
        delimiter=separator,
        quoting=csv.QUOTE_NONE if has_bare_quotes else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
        strict=True,
    )
    rows = [[cell.strip() for cell in row] for row in reader]
    for row in rows:
        while row and not row[-1]:
            row.pop()
    return [row for row in rows if row]


def _below_heading(
    path: Path, rows: list[list[str]], takes_pairs: bool
) -> tuple[list[str], list[list[str]], Columns] | None:
    """The header, the rows below it and the columns of texts. Titles above it are passed over."""
    usual_width = Counter(map(len, rows)).most_common(1)[0][0] if rows else 0
    top = list(enumerate(rows[:_MOST_TITLE_ROWS]))
    for place, row in sorted(top, key=lambda each: len(each[1]) < usual_width):
        if columns := _text_columns(path, row, takes_pairs):
            return row, [each for each in rows[place + 1 :] if each != row], columns
    return None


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
    labelled = _headed(header, _LABEL_HEADING)
    names = [header[column].casefold() for column in columns if sum(map(bool, header)) > 1]
    return Texts(items, [row[labelled[0]] for row in rows] if labelled else None, *names)


def _unclear(path: Path, headings: Sequence[str]) -> ModelError:
    shown = some([f"'{heading[:30]}'" for heading in headings])
    return ModelError(
        f"It is not clear where the texts of {path} are: it begins with {shown}. Name just one "
        "column or key 'text', or save one text on each line of a .txt file."
    )
