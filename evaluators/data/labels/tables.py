"""Reads a column of labels from text, as people and spreadsheets save it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from routetune.evaluators.errors import ModelError, some

Table = list[list[str]]

_HEADING = re.compile(
    r"((true|gt|ground.?truth).?)?(labels?|class(es)?|targets?|category|y|truth)(.?(id|idx|index))?"
    r"|text|transcript(ion)?s?|sentences?|references?"
)
_SEPARATORS = ("\t", ";", ",", "|")


def number(cell: str) -> float | None:
    """A cell's number, with a decimal point or comma, or None if it holds none."""
    written = cell.removeprefix("'").replace("−", "-")
    if not re.fullmatch(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", written):
        return None
    return float(written.replace(",", "."))


def read(path: Path, text: str, names: Sequence[str], *, are_sentences: bool) -> Table:
    """The label of each row, which is several cells only where the table is all numbers.

    `names` has the name of the sample that each row is in.
    """
    lines = [line.strip(" \xa0\r") for line in re.split(r"\r\n?|\n", text.rstrip())]
    if are_sentences and path.suffix.lower() == ".txt":
        table = [[line.strip()] for line in lines]
        if len(table) == len(names) and not _is_heading(table[0][0]):
            return table  # An empty line is then a silent sample.
    else:
        table = _cells(lines, splits_on_spaces=not are_sentences and path.suffix.lower() == ".txt")
    table = _without_empty(table)
    if len(table) == 1 and len(table[0]) == len(names) > 1:
        return [[cell] for cell in table[0]]
    header, body = _split_header(table, len(names), are_sentences)
    if len(body) != len(names):
        return body  # The caller says that the counts differ.
    if len(header) == 1 and are_sentences:
        return [[", ".join(row)] for row in body]
    width = max(map(len, body))
    body = in_order([row + [""] * (width - len(row)) for row in body], names)
    _require_own_names(path, body, names)
    columns = _label_columns(path, header, body, are_sentences)
    return [[row[column] for column in columns] for row in body]


def in_order(body: Table, names: Sequence[str]) -> Table:
    """The rows in the samples' order, if a column gives each sample's file name."""
    stems = [Path(name).stem for name in names]
    for column in zip(*body, strict=True):
        places = {
            Path(cell).stem: place for place, cell in enumerate(column) if number(cell) is None
        }
        if len(places) == len(stems) and places.keys() == set(stems):
            return [body[places[stem]] for stem in stems]
    return body


def _require_own_names(path: Path, body: Table, names: Sequence[str]) -> None:
    """A table that names only some of the samples' files cannot be taken in its own order."""
    stems = {Path(name).stem for name in names}
    for column in range(len(body[0])):
        if len(stems) == len(names) and _names_files(body, column):
            listed = {Path(row[column]).stem for row in body}
            lacking = [name for name in names if Path(name).stem not in listed]
            if 0 < len(lacking) < len(names):
                raise ModelError(f"{path} has no row for {some(lacking)}. Correct its file names.")


def _cells(lines: list[str], *, splits_on_spaces: bool) -> Table:
    lines = [line for line in lines if not re.match(r"sep=.$|#|```", line)]
    filled = [re.sub(r'"[^"]*"', '""', line) for line in lines if line.strip()]
    for separator in _SEPARATORS:
        if 2 * sum(separator in line for line in filled) > len(filled):
            break
    else:
        spaced = [line.split() for line in lines]
        if splits_on_spaces and 2 * sum(
            len(row) > 1 and number(row[-1]) is not None for row in spaced
        ) > len(filled):
            return spaced
        separator = ","
    rows = csv.reader(io.StringIO("\n".join(lines)), delimiter=separator, skipinitialspace=True)
    return [[cell.strip() for cell in row] for row in rows]


def _without_empty(table: Table) -> Table:
    """Less its empty rows and columns."""
    used = sorted({column for row in table for column, cell in enumerate(row) if cell})
    return [[row[column] for column in used if column < len(row)] for row in table if any(row)]


def _is_heading(cell: str) -> bool:
    return _HEADING.fullmatch(cell.casefold()) is not None


def _split_header(table: Table, rows: int, are_sentences: bool) -> tuple[list[str], Table]:
    """A title and a header end at a known heading, or where the numbers begin."""
    spare = max(len(table) - rows, 1)
    for place in reversed(range(min(spare, len(table)))):
        if any(map(_is_heading, table[place])):
            return table[place], table[place + 1 :]
    if are_sentences or not table:
        return [], table
    kinds = [tuple(number(cell) is not None for cell in row) for row in table]
    usual = Counter(kinds).most_common(1)[0][0]
    first = kinds.index(usual)
    if first and not any(kind and all(kind) for kind in kinds[:first]):
        return table[first - 1], table[first:]
    return [], table


def _label_columns(path: Path, header: list[str], body: Table, are_sentences: bool) -> list[int]:
    width = len(body[0])
    headed = [column for column, cell in enumerate(header[:width]) if _is_heading(cell)]
    columns = headed or list(range(width))
    for is_key in (_names_files, _is_index):
        columns = [column for column in columns if not is_key(body, column)] or columns
    numeric = [c for c in columns if all(number(row[c]) is not None for row in body)]
    if are_sentences:
        columns = [c for c in columns if any(" " in row[c] for row in body)] or columns
    elif not header and len(numeric) == width > 2:
        return numeric  # A vector for each row.
    else:
        columns = numeric or columns
    if len(columns) > 1:
        shown = [header[c] if c < len(header) else f"column {c + 1}" for c in columns]
        raise ModelError(
            f"The labels in {path} could be in {some(shown)}. Head just one column 'label', or "
            "remove the others."
        )
    return columns


def _names_files(body: Table, column: int) -> bool:
    return all(re.search(r"\S\.[A-Za-z]\w{1,3}$", row[column]) for row in body)


def _is_index(body: Table, column: int) -> bool:
    """Whether a column only counts the rows, from 0 or from 1."""
    first = number(body[0][column])
    return first in (0, 1) and all(
        number(row[column]) == (first or 0) + place for place, row in enumerate(body)
    )
