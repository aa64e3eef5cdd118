"""Reads the labels of the samples' rows."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from routetune.configs.errors import about
from routetune.evaluators.data.labels import coco, columns
from routetune.evaluators.data.tables import Row, content_of, number
from routetune.evaluators.errors import ModelError, first_line
from routetune.evaluators.model.tensors import Array

_SUFFIXES = (".npy", ".txt", ".csv", ".tsv", ".json")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


@about("labels")
def read(path: Path, score: str, names: Sequence[str]) -> Array:
    """One label for each row. `names` has the name of the sample that each row is in."""
    suffix = path.suffix.lower()
    if (score == "map") != (suffix == ".json") or suffix not in _SUFFIXES:
        form = "COCO JSON" if score == "map" else "an .npy, .txt or .csv file"
        raise ModelError(f"--score {score} cannot take its labels from {path}. Give {form}.")
    try:
        if suffix == ".npy":
            labels = np.atleast_1d(np.load(path, mmap_mode="r"))
            if labels.dtype.kind == "S":
                labels = np.strings.decode(labels, "utf-8")
        elif suffix == ".json":
            labels = coco.read(path, content_of(path), names)
        else:
            table = columns.read(path, names, are_sentences=score == "wer")
            _require_count(path, len(table), names)
            labels = np.array([row[0] for row in table]) if score == "wer" else _typed(path, table)
    except ModelError:
        raise
    except (OSError, ValueError, EOFError) as error:
        raise ModelError(
            f"Cannot read labels from {path}: {first_line(error).rstrip('.')}. Check the path, and "
            "that it holds plain numbers or text."
        ) from None
    if labels.ndim > 1 and len(labels) != len(names) == labels.shape[0] * labels.shape[1]:
        labels = labels.reshape(len(names), *labels.shape[2:])  # They were saved batch by batch.
    _require_count(path, len(labels), names)
    return labels


def save(labels: Array, folder: Path) -> None:
    """Write what `read` returned as the one file of an empty folder, in a form that it takes."""
    if labels.dtype == object:
        coco.write(labels.tolist(), folder / "labels.json")
    else:
        np.save(folder / "labels.npy", labels)


def _require_count(path: Path, count: int, names: Sequence[str]) -> None:
    if count != len(names):
        raise ModelError(
            f"{path} has {count:,} labels, and the samples have {len(names):,} rows. Give one "
            "label for each row, in the samples' order, under at most a heading such as 'label'."
        )


def _typed(path: Path, table: list[Row]) -> Array:
    """Integers, or floats, or else names."""
    cells = [cell for row in table for cell in row]
    numbers = [number(cell) for cell in cells]
    if "" in cells or 0 < 2 * numbers.count(None) < len(cells):
        place = cells.index("") if "" in cells else numbers.index(None)
        raise ModelError(
            f"Label {place + 1} in {path} is '{cells[place]}', unlike the others. Give it a value."
        )
    if None in numbers:
        truths = {"true": 1, "false": 0}
        if {cell.casefold() for cell in cells} <= truths.keys():
            return np.array([truths[cell.casefold()] for cell in cells])
        return np.array(cells)
    marked = [cell for cell in cells if re.search("[.,]", cell)]
    if 0 < len(marked) < len(cells) and all(map(_THOUSANDS.fullmatch, marked)):
        raise ModelError(
            f"Label {cells.index(marked[0]) + 1} in {path} is '{marked[0]}', where the mark could "
            "be a decimal one or part thousands. Write it without a mark, or with four decimals."
        )
    labels = np.array(numbers, np.float64)
    if (labels % 1 == 0).all():
        labels = labels.astype(np.int64)
    return labels.reshape(len(table), -1) if len(cells) > len(table) else labels
