"""Finds the label of each text, image or clip, as the number of one of the model's classes."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from routetune.configs.errors import about, suggest
from routetune.configs.settings import Settings
from routetune.configs.sources import is_function
from routetune.evaluators.data import tables
from routetune.evaluators.data.labels import reading as label_files
from routetune.evaluators.data.raw import transcripts
from routetune.evaluators.data.raw.processor import Processor
from routetune.evaluators.data.raw.rows import Rows
from routetune.evaluators.errors import ModelError, some
from routetune.evaluators.model.specs import TensorSpec
from routetune.evaluators.model.tensors import Array

_TRUTHS = {"true": 1.0, "false": 0.0}
_ADVICE = "Use the model's own names or numbers for its classes, or give numbers with --labels."


class Classes:
    """The classes of a model, by number and by any of their names."""

    def __init__(self, processor: Processor, outputs: Sequence[TensorSpec]) -> None:
        scores = [spec for spec in outputs if not re.search("embed|hidden|pool", spec.name)]
        widths = [spec.dims[1] for spec in scores if spec.dims and len(spec.dims) == 2]
        fixed = [width for width in widths if isinstance(width, int)]
        self.count = fixed[0] if fixed else None
        """None for a model that classifies nothing."""
        self._numbers: defaultdict[str, set[int]] = defaultdict(set)
        for number, names in enumerate(processor.classes):
            # LABEL_0 is what Transformers calls a class that nobody named.
            for name in (each for each in names if not re.fullmatch(r"LABEL_\d+|", each)):
                self._numbers[_plain(name)].add(number)

    def number(self, name: str) -> int | None:
        """The class that a name stands for, if it stands for any."""
        numbers = sorted(self._numbers.get(_plain(name), ()))
        if len(numbers) > 1:
            raise ModelError(
                f"'{name}' could be the class {' or '.join(map(str, numbers))}. Use the number."
            )
        if numbers:
            return numbers[0]
        whole = re.fullmatch(r"(\d{1,9})(\.0+)?", name)
        is_class = whole and (self.count is None or int(whole[1]) < max(self.count, 2))
        return int(whole[1]) if whole and is_class else None

    def numbers(self, names: Sequence[str]) -> tuple[Array | None, str]:
        """Each row's class and a note on how it was found, or None if the names are no classes."""
        spellings: dict[str, str] = {}
        names = [spellings.setdefault(_plain(name), name) for name in names]
        distinct = sorted(spellings.values())
        found = {name: self.number(name) for name in distinct}
        unknown = [name for name in distinct if found[name] is None]
        note = f"The labels are {some(distinct)}, matched to the model's classes."
        if (unknown and self.count is None) or (
            unknown == distinct and len(distinct) == self.count
        ):
            if self.count and self._numbers:
                raise self._unknown(unknown[0])
            found = {name: number for number, name in enumerate(distinct)}
            note = f"The labels are {some(distinct)}, numbered from 0 in that order."
        elif unknown == distinct:
            return None, f"None of {some(distinct)} is a class of the model."
        elif unknown:
            raise self._unknown(unknown[0])
        return np.array([found[name] for name in names]), note

    def _unknown(self, name: str) -> ModelError:
        return ModelError(
            f"The model has no class '{name}'.{suggest(name, self._numbers)} {_ADVICE}"
        )


def labels_of(rows: Rows, settings: Settings, classes: Classes) -> tuple[Array | None, list[str]]:
    """One label for each row, if the score takes labels and there are any, and notes."""
    score = settings.score or ""
    name = score if is_function(score) else score.rpartition("=")[2]
    takes_classes = name.startswith("recall") or (name == "accuracy" and classes.count is not None)
    if settings.labels:
        given = label_files.read(Path(settings.labels), name, rows.names)
        if given.dtype.kind != "U" or not takes_classes:
            return given, []
        with about("labels"):
            numbers, note = classes.numbers(given.tolist())
            if numbers is None:
                raise ModelError(f"{note} {_ADVICE}")
        return numbers, [note]
    if name == "wer":
        said = transcripts.of(rows, None)
        return (None, []) if said is None else (np.array(said), ["The transcripts are the labels."])
    names = [label for label in rows.labels if label]
    if not names:
        unused = "The transcripts were not used. --score wer would judge by them."
        return None, [unused] if any(rows.answers) else []
    if name.startswith("ndcg"):
        return _relevances(rows), ["The labels are the passages' relevance."]
    if not takes_classes and not is_function(name):
        is_ranking = classes.count == 1 and isinstance(rows.items[0], tuple)
        fitting = "ndcg@10" if is_ranking else "accuracy"
        return None, [
            f"The data's own labels were not used. --score {fitting} would judge by them."
        ]
    numbers, note = classes.numbers(names)
    if numbers is None:
        return None, [f"{note} The reference's answers serve as labels."]
    if len(names) < len(rows.items):
        bare = str(next(i for i, label in zip(rows.items, rows.labels, strict=True) if not label))
        raise ModelError(
            f"'{bare[-200:]}' has no label, unlike the others. Give it a class, or take it out."
        )
    return numbers, [note]


def _relevances(rows: Rows) -> Array:
    numbers = []
    for item, label in zip(rows.items, rows.labels, strict=True):
        written = (label or "").strip().casefold()
        number = _TRUTHS.get(written, tables.number(written))
        if number is None:
            raise ModelError(
                f"The label of '{item[-1][:40]}' is '{written[:40]}'. Give every passage its "
                "relevance as a number, such as 1 or 0."
            )
        numbers.append(number)
    return np.array(numbers, np.float64)


def _plain(name: str) -> str:
    folded = unicodedata.normalize("NFKC", name).casefold().strip().rstrip(".")
    return " ".join(re.split(r"[\s_-]+", folded))
