"""Gathers the texts or images that the user names, one row of a batch for each."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from routetune.configs.sources import Source
from routetune.evaluators.errors import ModelError, some
from routetune.evaluators.model.fingerprint import by_number
from routetune.evaluators.processing import kinds, texts


@dataclass
class Rows:
    """Texts, or the paths of images, in order."""

    items: list[str] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    """What a file of labels would call each."""
    labels: list[str | None] = field(default_factory=list)
    """Each one's class folder, or its cell in a column of labels."""
    notes: list[str] = field(default_factory=list)


def gather(sources: Sequence[Source], labels: str | None, *, are_texts: bool) -> Rows:
    """Read the texts, or list the images. Files of other kinds are named in a note."""
    rows = Rows()
    suffixes = kinds.TEXT if are_texts else kinds.IMAGES
    for source in sources:
        root = Path(source.path)
        files = sorted(kinds.files_of(source), key=by_number)
        if root.is_dir():
            files = [file for file in files if str(file) != labels]
        wanted = [file for file in files if file.suffix.lower() in suffixes]
        if not wanted:
            kind = "text" if are_texts else "images"
            raise ModelError(
                f"The model's processor takes {kind}, and {root} holds none. Give "
                f"{', '.join(suffixes[:4])} files."
            )
        for file in wanted:
            folders = file.relative_to(root).parts[:-1]
            class_folder = folders[0] if folders else None
            if are_texts:
                _add_texts(rows, file, class_folder)
            else:
                rows.items.append(str(file))
                rows.names.append(file.name)
                rows.labels.append(class_folder)
        if others := [file for file in files if file.suffix.lower() not in suffixes]:
            listed = some([str(file.relative_to(root)) for file in others])
            rows.notes.append(
                f"These files in {root} are not samples, and were not read: {listed}."
            )
    return rows


def _add_texts(rows: Rows, file: Path, class_folder: str | None) -> None:
    found = texts.read(file)
    rows.items += found.texts
    rows.names += [file.name] * len(found.texts)
    rows.labels += found.labels or [class_folder] * len(found.texts)
    if found.column:
        rows.notes.append(f"The texts of {file.name} are those under '{found.column}'.")
