"""Finds the column of labels in a table, and puts it in the samples' order."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from routetune.evaluators.data import tables
from routetune.evaluators.data.labels import keys
from routetune.evaluators.data.tables import Row, number
from routetune.evaluators.errors import ModelError, some

_HEADING = re.compile(
    r"((true|gt|ground.?truth).?)?(labels?|class(es)?|targets?|category|y|truth)(.?(id|idx|index))?"
    r"|text|transcript(ion)?s?|sentences?|references?",
    re.IGNORECASE,
)
_KEY_HEADING = re.compile(
    r"((image|img|sample|row|text|file|clip|audio).?)?(ids?|idx|index|key|n[or]\.?|paths?)"
    r"|file(.?name)?s?|images?|#",
    re.IGNORECASE,
)


def read(path: Path, names: Sequence[str], *, are_sentences: bool) -> list[Row]:
    """The label of each row, which is several cells only where the table is all numbers.

    `names` has the name of the sample that each row is in.
    """
    header, body = _table(path, names, are_sentences)
    if len(body) == 1 and len(body[0]) == len(names) > 1:
        return [[cell] for cell in body[0]]
    width = max(map(len, body), default=0)
    cells = zip(*(row + [""] * (width - len(row)) for row in body), strict=True)
    columns = {place: column for place, column in enumerate(cells) if any(column)}
    numeric = [place for place, column in columns.items() if None not in map(number, column)]
    if not header and len(numeric) == len(columns) > 2:
        return [[columns[place][row] for place in numeric] for row in range(len(body))]
    header = header + [""] * (width - len(header))
    headed = [place for place, heading in enumerate(header) if _HEADING.fullmatch(heading)]
    headed = [place for place in headed if place in columns] or headed
    columns |= {place: ("",) * len(body) for place in headed if place not in columns}
    # Without a header, numbers after the first column are labels, whatever they match.
    labels = headed or [place for place in numeric if place > min(columns) and not any(header)]
    others = {place: columns[place] for place in columns if place not in labels}
    order: Sequence[int] = range(len(body))
    if len(columns) > 1 and (found := keys.match(path, others, names)):
        key, order = found
        del columns[key]
    elif len(body) != len(names):
        return body  # The caller says that the counts differ.
    elif len(columns) > 1 and (first := min(columns)) in others:
        _refuse_shuffled_index(path, columns[first])
    chosen = _label_column(path, header, {p: columns[p] for p in headed or columns}, are_sentences)
    if not are_sentences and chosen and keys.name_files(chosen, names):
        raise ModelError(f"{path} has only the names of files. Add a column headed 'label'.")
    return [[chosen[row]] for row in order]


def _table(path: Path, names: Sequence[str], are_sentences: bool) -> tuple[Row, list[Row]]:
    content = tables.content_of(path)
    if path.suffix.lower() == ".txt" and are_sentences:
        return [], _sentences(path, content, names)
    content = re.sub(r"^#.*\n?", "", content, flags=re.M)
    header, body = tables.read(
        path, content, lambda row: any(map(_HEADING.fullmatch, row)), len(names)
    )
    if path.suffix.lower() == ".txt" and len(header) < 2 and all(len(row) == 1 for row in body):
        spaced = [row[0].split() for row in body]
        if 2 * sum(len(row) > 1 and number(row[-1]) is not None for row in spaced) > len(body):
            body = spaced
        else:
            body = _named(path, [row[0] for row in body], names) or body
    if header or are_sentences or not body:
        return header, body
    # An unknown header ends where the numbers begin.
    kinds = [tuple(number(cell) is not None for cell in row) for row in body]
    first = kinds.index(Counter(kinds).most_common(1)[0][0])
    if first and not any(all(kind) for kind in kinds[:first]):
        return body[first - 1], body[first:]
    return [], body


def _sentences(path: Path, content: str, names: Sequence[str]) -> list[Row]:
    """One on each line. An empty line is a silent sample, if the count needs it."""
    lines = [line.strip() for line in content.rstrip().split("\n")]
    if _HEADING.fullmatch(lines[0]):
        del lines[0]
    filled = [line for line in lines if line]
    return _named(path, filled, names) or [
        [line] for line in (lines if len(lines) == len(names) else filled)
    ]


def _named(path: Path, lines: Sequence[str], names: Sequence[str]) -> list[Row] | None:
    """Lines that begin with a sample's name, as LibriSpeech's do, split after it."""
    rows = [line.split(maxsplit=1) for line in lines]
    if any(len(row) > 1 for row in rows) and keys.match(path, {0: [r[0] for r in rows]}, names):
        return rows
    return None


def _refuse_shuffled_index(path: Path, cells: Sequence[str]) -> None:
    if not keys.is_index(cells) and keys.is_index(sorted(cells, key=lambda c: number(c) or 0)):
        raise ModelError(
            f"The rows of {path} are numbered {some(cells)}, and no sample has such a name. Sort "
            "them by that column if it counts the samples' rows, or else remove it."
        )


def _label_column(
    path: Path, header: Row, columns: dict[int, Sequence[str]], are_sentences: bool
) -> Sequence[str]:
    places = list(columns)
    tests: tuple[Callable[[Sequence[str]], bool], ...] = (
        lambda cells: not all(re.search(r"\S\.[A-Za-z]\w{1,3}$", cell) for cell in cells),
        lambda cells: not keys.is_index(cells),
        lambda cells: " " in "".join(cells) if are_sentences else None not in map(number, cells),
    )
    for is_label in tests:
        places = [place for place in places if is_label(columns[place])] or places
    if len(places) > 1:
        shown = [header[place] or f"column {place + 1}" for place in places]
        raise ModelError(
            f"The labels in {path} could be in {some(shown)}. Head just one column 'label', or "
            "remove the others."
        )
    heading, cells = header[places[0]], columns[places[0]]
    if _KEY_HEADING.fullmatch(heading) and not _HEADING.fullmatch(heading):
        raise ModelError(
            f"{path} has no column of labels, since '{heading}' tells the samples apart. Add one "
            "headed 'label', or give that column this heading if it holds them."
        )
    return cells
