"""Finds the right answer to each clip or text, as words."""

from pathlib import Path

from routetune.evaluators.data.labels import reading as label_files
from routetune.evaluators.data.raw.rows import Rows
from routetune.evaluators.errors import ModelError


def of(rows: Rows, labels: str | None) -> list[str] | None:
    """Those of the file of labels, or else the data's own. None if there are none."""
    if labels:
        given = label_files.read(Path(labels), "wer", rows.names)
        if given.dtype.kind != "U" or given.ndim != 1:
            raise ModelError(f"{labels} holds no sentences. Give the right answers as text.")
        return list(given.tolist())
    if all(answer is None for answer in rows.answers):
        return None
    if not any(rows.answers):
        raise ModelError("The clips' transcripts are all empty. Fill them in, or take them out.")
    if None in rows.answers:
        bare = str(rows.items[rows.answers.index(None)])
        raise ModelError(
            f"'{bare[-200:]}' has no transcript or label, unlike the others. Give it one, or take "
            "it out."
        )
    return [answer or "" for answer in rows.answers]
