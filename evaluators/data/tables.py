"""Reads tables of texts or labels, as people and spreadsheets save them."""

import csv
import io
import math
import re
from collections.abc import Callable
from pathlib import Path

from routetune.configs.files import decode_text
from routetune.evaluators.errors import ModelError, first_line

Row = list[str]

# In order of preference, since a decimal comma may stand in every row of any of them.
_SEPARATORS = ("\t", ";", ",", "|")
_NO_SEPARATOR = "\x1f"
_MOST_TITLE_ROWS = 20
_TOTAL = re.compile(r"(grand )?(total|sum)s?:?", re.IGNORECASE)
SHORT_TITLE_ROWS = 3
"""How long a title may be if its rows are as wide as the table's."""


def content_of(path: Path) -> str:
    """A text file's content, with plain line ends."""
    try:
        content = re.sub(r"\r\n?", "\n", decode_text(path.read_bytes()))
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise ModelError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    if "\0" in content:
        raise ModelError(f"{path} holds NUL bytes, so it is not UTF-8 text. Save it again as that.")
    fenced = path.suffix.lower() != ".txt" and re.fullmatch(r"```\w*\n(.*)```\s*", content, re.S)
    return fenced[1] if fenced else content


def number(cell: str) -> float | None:
    """A cell's number, with a decimal point or comma, or None if it holds none."""
    written = cell.removeprefix("'").replace("−", "-")
    if not re.fullmatch(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", written):
        return None
    return float(written.replace(",", "."))


def read(
    path: Path, content: str, is_header: Callable[[Row], object], count: int | None = None
) -> tuple[Row, list[Row]]:
    """The header, which may be empty, and the rows below it that hold anything.

    `count` is how many rows are expected, where that is known.
    """
    content = re.sub(r'\Asep=.\n|(?<=")[ \xa0]+$', "", content, flags=re.M)
    lines = [line for line in re.sub(r'"[^"]*"', '""', content).split("\n") if line.strip()]
    holding = {each: sum(each in line for line in lines) for each in _SEPARATORS}
    is_tsv = path.suffix.lower() == ".tsv"
    separator = "\t" if is_tsv and holding["\t"] else max(holding, key=holding.__getitem__)
    is_usual = 2 * holding[separator] > len(lines) and (separator == "\t" or not is_tsv)
    # Tab-separated data sets leave a text's own quotes as they are. Spreadsheets escape them.
    may_be_bare = is_tsv or (separator == "\t" and is_usual)
    header, body = _split(_rows(path, content, separator, may_be_bare), is_header, count, is_usual)
    is_split_text = len(header) == 1 and any(len(row) > 1 for row in body)
    if is_split_text or (len(header) < 2 and not is_usual):
        return _split(_rows(path, content, _NO_SEPARATOR, may_be_bare), is_header, count, False)
    return header, _without_total(path, body)


def _without_total(path: Path, body: list[Row]) -> list[Row]:
    """A spreadsheet's last row says 'Total', and has nothing else but sums or counts."""
    above, last = body[:-1], body[-1] if body else []
    filled = [(place, cell) for place, cell in enumerate(last) if cell]
    if not (any(len(row) > 1 for row in above) and _TOTAL.fullmatch(filled[0][1])):
        return body
    could_be_data = len(filled) > 1
    for place, cell in filled[1:]:
        values = [number(row[place]) or 0.0 for row in above if place < len(row)]
        value = number(cell)
        if value is None or not (value == len(above) or math.isclose(value, math.fsum(values))):
            return body
        could_be_data &= value in values
    if could_be_data:
        raise ModelError(
            f"The last row of {path}, '{filled[0][1]}', could be data or a total. Remove it if it "
            "is a total, or else move it up."
        )
    return above


def _rows(path: Path, content: str, separator: str, may_be_bare: bool) -> list[Row]:
    """Every row, without the empty cells at its end."""
    csv.field_size_limit(max(len(content), csv.field_size_limit()))
    reader = csv.reader(
        io.StringIO(content), delimiter=separator, skipinitialspace=True, strict=True
    )
    try:
        rows = list(reader)
    except csv.Error as error:
        if not may_be_bare:
            raise ModelError(
                f"{path} is not a valid table ({first_line(error)}). Close its quotes."
            ) from None
        rows = []
    if may_be_bare and (not rows or any(map(_joins_rows, rows))):
        rows = [line.split(separator) for line in content.split("\n")]
    rows = [[cell.strip() for cell in row] for row in rows]
    for row in rows:
        while row and not row[-1]:
            row.pop()
    return rows


def _joins_rows(row: Row) -> bool:
    """Whether what lies between two quotes is whole rows, tabs and all, and no single text."""
    breaks = ((cell, len(re.findall("\n+", cell))) for cell in row if "\n" in cell)
    return any(cell.count("\t") >= count * (len(row) - 1) for cell, count in breaks)


def _split(
    rows: list[Row], is_header: Callable[[Row], object], count: int | None, is_wide: bool
) -> tuple[Row, list[Row]]:
    """A row further down is the header only if the rows above it look like a title."""
    places = [place for place, row in enumerate(rows) if row]
    filled = [rows[place] for place in places]
    widths = [sum(map(bool, row)) for row in filled[:_MOST_TITLE_ROWS]]
    for n in sorted(range(len(widths)), key=lambda n: (-widths[n], -n)):
        place = places[n]
        is_set_apart = n <= SHORT_TITLE_ROWS and not rows[place - 1] and place + 1 in places
        is_widest = is_wide and widths[n] > max(widths[:n], default=0)
        fits = n == 0 or is_set_apart or is_widest or len(filled) - n - 1 == count
        if fits and is_header(filled[n]):
            # Files that were joined repeat their header.
            return filled[n], [row for row in filled[n + 1 :] if row != filled[n] or len(row) == 1]
    return [], filled
