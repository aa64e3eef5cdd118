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
_LABEL_HEADING = r"labels?|class|target"
_SEPARATORS = (",", ";", "\t", "|")
_MOST_TITLE_ROWS = 20


@dataclass(frozen=True)
class Texts:
    """The texts of one file."""

    texts: list[str]
    labels: list[str] | None = None
    """One for each text, where the file has a column of them."""
    column: str | None = None
    """The heading or key that the texts were taken from, if there were others."""


def read(path: Path) -> Texts:
    """Every text in the file that is not blank."""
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
    suffix = path.suffix.lower()
    if suffix != ".txt" and (fenced := re.fullmatch(r"```\w*\n(.*)```\s*", content, re.DOTALL)):
        content = fenced[1]
    if suffix == ".txt":
        found = Texts([line.strip() for line in content.split("\n") if line.strip()])
    elif suffix in (".csv", ".tsv"):
        found = _table(path, content)
    else:
        found = _json_lines(path, content)
    if not found.texts:
        raise ModelError(f"{path} holds no text. Write one text on each line.")
    return found


def _json_lines(path: Path, content: str) -> Texts:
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
        record = value if isinstance(value, dict) else {"text": value}
        records[number] = {key.strip().casefold(): entry for key, entry in record.items()}
    keys = list(dict.fromkeys(key for record in records.values() for key in record))
    if not keys:
        return Texts([])
    column = _text_column(path, keys)
    if column is None and len(keys) > 1:
        raise _unclear(path, keys)
    key = keys[column or 0]
    for number, record in records.items():
        if not isinstance(record.get(key), str):
            raise ModelError(f"Line {number} of {path} has no text as '{key}'. Give it one.")
    rows = [[_cell(record.get(each)) for each in keys] for record in records.values()]
    return _from_rows(keys, rows, column or 0)


def _cell(value: object) -> str:
    return "" if value is None else str(value)


def _table(path: Path, content: str) -> Texts:
    """The column under a known heading. A table of one column needs no heading."""
    content = re.sub(r"\Asep=.\n", "", content)
    csv.field_size_limit(_LARGEST_FILE_BYTES)
    readings, fault = [], ""
    for separator in ("\t",) if path.suffix.lower() == ".tsv" else _SEPARATORS:
        try:
            readings.append(_rows(content, separator))
        except csv.Error as error:
            fault = fault or first_line(error)
    headed = [found for rows in readings if (found := _below_heading(path, rows))]
    if not headed:
        widest = max((rows[0] for rows in readings if rows), key=len, default=[])
        if fault and len(widest) < 2:
            raise ModelError(f"{path} is not a valid table ({fault}). Close its quotes.")
        if readings and all(len(row) == 1 for row in readings[0]) and len(widest) < 2:
            return Texts([row[0] for row in readings[0]])
        raise _unclear(path, widest)
    header, body, column = max(headed, key=_fit)
    for row in body:
        if len(row) > len(header):
            raise ModelError(
                f"The row '{row[0][:40]}…' of {path} has more cells than the header. Put each "
                "text in double quotes, or save one on each line of a .txt file."
            )
    return _from_rows(header, [row + [""] * (len(header) - len(row)) for row in body], column)


def _fit(table: tuple[list[str], list[list[str]], int]) -> tuple[int, bool]:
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
    path: Path, rows: list[list[str]]
) -> tuple[list[str], list[list[str]], int] | None:
    """The header, the rows below it and the column of texts. Titles above it are passed over."""
    usual_width = Counter(map(len, rows)).most_common(1)[0][0] if rows else 0
    top = list(enumerate(rows[:_MOST_TITLE_ROWS]))
    for place, row in sorted(top, key=lambda each: len(each[1]) < usual_width):
        column = _text_column(path, row)
        if column is not None:
            return row, [each for each in rows[place + 1 :] if each != row], column
    return None


def _text_column(path: Path, header: Sequence[str]) -> int | None:
    for pattern in _TEXT_HEADINGS:
        columns = _headed(header, pattern)
        if len(columns) > 1:
            raise _unclear(path, [header[column] for column in columns])
        if columns:
            return columns[0]
    return None


def _headed(header: Sequence[str], pattern: str) -> list[int]:
    return [n for n, heading in enumerate(header) if re.fullmatch(pattern, heading.casefold())]


def _from_rows(header: Sequence[str], rows: list[list[str]], column: int) -> Texts:
    rows = [row for row in rows if row[column].strip()]
    labelled = _headed(header, _LABEL_HEADING)
    return Texts(
        [row[column].strip() for row in rows],
        [row[labelled[0]] for row in rows] if labelled else None,
        header[column].casefold() if sum(map(bool, header)) > 1 else None,
    )


def _unclear(path: Path, headings: Sequence[str]) -> ModelError:
    shown = some([f"'{heading[:30]}'" for heading in headings])
    return ModelError(
        f"It is not clear where the texts of {path} are: it begins with {shown}. Name just one "
        "column or key 'text', or save one text on each line of a .txt file."
    )
