"""Matches the rows of a table to the samples that they name."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path, PurePath

from routetune.evaluators.errors import ModelError, some

Spelling = Callable[[str], str]

_SUFFIXES = re.compile(r"(\.[a-z]\w{1,3}){1,2}$")


def match(
    path: Path, columns: Mapping[int, Sequence[str]], names: Sequence[str]
) -> tuple[int, list[int]] | None:
    """The column that names the samples, and the table's row for each of `names`.

    None if no column does. A sample with several rows is named once for each.
    """
    best: tuple[float, int, list[str], list[str]] = (-1, 0, [], [])
    for of_name, of_cell in _SPELLINGS if columns else ():
        wanted = list(map(of_name, names))
        for column, cells in columns.items():
            given = list(map(of_cell, cells))
            # An index matches numbered files by chance, so another column wins a tie.
            found = (Counter(filter(None, wanted)) & Counter(given)).total() + (
                0 if is_index(cells) else 0.5
            )
            if found > best[0]:
                best = (found, column, wanted, given)
    found, column, wanted, given = best
    if not given:
        return None
    cells = columns[column]
    if int(found) < len(names) == len(cells) and is_index(cells):
        return None
    # Rows that name other files of the samples' own kind are no labels of these.
    names_others = any(name_files(each[:1], names) for each in columns.values())
    if 2 * int(found) < len(names) and not names_others:
        return None
    return column, _places(path, dict(zip(names, wanted, strict=True)), names, cells, given)


def name_files(cells: Sequence[str], names: Sequence[str]) -> bool:
    """Whether each cell names a file of the samples' own kind."""
    kinds = {PurePath(name).suffix.lower() for name in names} - {""}
    return all(PurePath(cell).suffix.lower() in kinds for cell in cells)


def is_index(cells: Sequence[str]) -> bool:
    """Whether a column only counts the rows, from 0 or from 1."""
    return any(
        all(_stem(cell) == str(place) for place, cell in enumerate(cells, first))
        for first in (0, 1)
    )


def _places(
    path: Path,
    keys: Mapping[str, str],
    names: Sequence[str],
    cells: Sequence[str],
    given: Sequence[str],
) -> list[int]:
    places = defaultdict(list)
    for place, key in reversed(list(enumerate(given))):
        places[key].append(place)
    owners = {key: name for name, key in keys.items()}
    faults = []
    if lacking := [name for name, key in keys.items() if key not in places]:
        faults.append(f"has no row for {some(lacking)}")
    for name, size in Counter(names).items():
        own = places[keys[name]]
        if (other := owners[keys[name]]) != name:
            faults.append(f"does not tell {name} from {other}")
        elif len(own) != size:
            faults.append(f"has {len(own)} rows for {name}, which has {size}")
        elif len(spelled := {cells[place] for place in own}) > 1:
            faults.append(f"has rows for {some(sorted(spelled))}, and each could be {name}")
    if faults:
        raise ModelError(
            f"{path} {faults[0]}. Correct its names or ids, or remove them to have the labels "
            "taken in the samples' order."
        )
    return [places[keys[name]].pop() for name in names]


def _stem(name: str) -> str:
    """Without what tools and spreadsheets change: case, suffixes, leading zeros and '.0'."""
    return re.sub(r"^'|(?<!\d)0+(?=\d)|\.0+$", "", _SUFFIXES.sub("", name.casefold()))


def _number(name: str) -> str:
    """The last number in a file's name, as in sample_12.npy."""
    return str(["", *re.findall(r"\d+", _stem(PurePath(name).name))][-1])


def _ending(parts: int, spell: Spelling) -> Spelling:
    return lambda name: spell("/".join(re.split(r"[/\\]", name)[-parts:]))


_ENDINGS = [_ending(parts, spell) for parts in (3, 2, 1) for spell in (str, _stem)]
# How a sample's name and a cell are compared, from the strictest way to the loosest.
_SPELLINGS: list[tuple[Spelling, Spelling]] = [*((way, way) for way in _ENDINGS), (_number, _stem)]
