"""Gathers the texts, images or clips that the user names, one row of a batch for each."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from routetune.configs.sources import Source
from routetune.evaluators.data.labels import reading as label_files
from routetune.evaluators.data.raw import kinds, texts
from routetune.evaluators.data.raw.processor import Processor
from routetune.evaluators.data.raw.texts import Item
from routetune.evaluators.data.tables import content_of
from routetune.evaluators.errors import ModelError, some
from routetune.evaluators.model.fingerprint import by_number

_TRANSCRIPT_TABLES = ("metadata.csv", "metadata.tsv", "transcripts.csv", "transcripts.tsv")


@dataclass
class Rows:
    """Texts, pairs of texts, or the paths of images or clips, in order."""

    items: list[Item] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    """What a file of labels would call each."""
    labels: list[str | None] = field(default_factory=list)
    """Each one's class folder, or its cell in a column of labels."""
    answers: list[str | None] = field(default_factory=list)
    """Each clip's transcript, or each text's cell in a column of labels."""
    notes: list[str] = field(default_factory=list)


def gather(
    sources: Sequence[Source],
    labels: str | None,
    processor: Processor,
    *,
    takes_pairs: bool = False,
) -> Rows:
    """Read the texts, or list the images or clips. Files of other kinds are named in a note."""
    rows = Rows()
    kind, suffixes = kinds.taken_by(processor)
    for source in sources:
        root = Path(source.path)
        files = sorted(kinds.files_of(source), key=by_number)
        if root.is_dir():
            files = [file for file in files if str(file) != labels]
        wanted = [file for file in files if file.suffix.lower() in suffixes]
        if not wanted:
            raise ModelError(
                f"The model's processor takes {kind}, and {root} holds none. Give "
                f"{', '.join(suffixes[:4])} files."
            )
        for file in wanted:
            folders = file.relative_to(root).parts[:-1]
            class_folder = folders[0] if folders else None
            if processor.text:
                _add_texts(rows, file, class_folder, takes_pairs)
            else:
                rows.items.append(str(file))
                rows.names.append(str(file.relative_to(root.parent)))
                rows.labels.append(class_folder)
        read = set(wanted)
        if processor.audio and not labels:
            read |= _add_transcripts(rows, wanted, files)
        if others := [file for file in files if file not in read]:
            listed = some([str(file.relative_to(root)) for file in others])
            rows.notes.append(
                f"These files in {root} are not samples, and were not read: {listed}."
            )
    return rows


def _add_texts(rows: Rows, file: Path, class_folder: str | None, takes_pairs: bool) -> None:
    found = texts.read(file, takes_pairs=takes_pairs)
    rows.items += found.texts
    rows.names += found.ids or [file.name] * len(found.texts)
    rows.labels += found.labels or [class_folder] * len(found.texts)
    rows.answers += [cell or None for cell in found.labels or [""] * len(found.texts)]
    if found.second_column:
        columns = f"'{found.column}' and '{found.second_column}'"
        rows.notes.append(f"The texts of {file.name} are pairs, from {columns}.")
    elif found.column:
        rows.notes.append(f"The texts of {file.name} are those under '{found.column}'.")


def _add_transcripts(rows: Rows, clips: Sequence[Path], files: Sequence[Path]) -> set[Path]:
    """A table serves the clips in and under its folder, and `1.txt` serves `1.wav`.

    Return the files that were read.
    """
    found: dict[Path, str] = {}
    tables = [file for file in files if file.name.lower() in _TRANSCRIPT_TABLES]
    for table in tables:
        own = [clip for clip in clips if table.parent in clip.parents]
        said = label_files.read(table, "wer", [str(c.relative_to(table.parent)) for c in own])
        found |= zip(own, said.tolist(), strict=True)
    by_stem = {file.with_suffix(""): file for file in files if file.suffix.lower() == ".txt"}
    beside = {clip: by_stem.get(clip.with_suffix("")) for clip in clips if clip not in found}
    for clip, file in beside.items():
        if file:
            found[clip] = " ".join(content_of(file).split())
    rows.answers += map(found.get, clips)
    return {*tables, *filter(None, beside.values())}
