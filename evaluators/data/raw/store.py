"""Stores a processor and prepared data, in folders that are named by the hash of their files."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from routetune.configs import atomic
from routetune.configs.disk import StorageError
from routetune.configs.errors import about
from routetune.configs.settings import Settings
from routetune.evaluators.data.raw import configuration, requests
from routetune.evaluators.data.raw.processor import PROCESSOR, TOKENIZER, VOCABULARY, Processor
from routetune.evaluators.data.raw.texts import Item
from routetune.evaluators.errors import ModelError
from routetune.evaluators.model.fingerprint import folder_sha256


def stored(store: Path, write: Callable[[Path], object]) -> Path:
    """Have a new folder filled, and return it. It appears in the store whole or not at all."""
    with atomic.draft_folder(store / "prepared") as draft:
        write(draft)
        return atomic.keep(draft, folder_sha256(draft, sorted(draft.iterdir()))[:16])


def processor_files(folder: Path | None) -> dict[str, Path]:
    """The files that a task reads of a stored processor, by name."""
    if folder is None:
        return {}
    if not (folder / PROCESSOR).is_file():
        raise StorageError(f"The model's processor is gone from {folder}. Run the sweep again.")
    return {name: folder / name for name in (PROCESSOR, TOKENIZER) if (folder / name).is_file()}


@about("processor")
def find_processor(folders: Sequence[Path], settings: Settings) -> tuple[Path, Processor]:
    """The first of these folders that has a processor, and that processor."""
    for folder in folders:
        if processor := configuration.read(folder, in_parts=settings.has_parts):
            return folder, processor
    wanted = f"{TOKENIZER} or {configuration.IMAGE_CONFIGURATION}"
    if settings.processor:
        raise ModelError(f"{settings.processor} has no {wanted}. Name another --processor.")
    raise ModelError(
        f"Raw data need the model's processor, and there is no {wanted} beside "
        f"{settings.model}. Name where its files are with --processor, or give .npz files."
    )


def store_processor(
    processor: Processor, source: Path, store: Path, items: Sequence[Item] = ()
) -> Path:
    """Keep a processor with the files that it needs and some of its items. Return their folder."""

    def write(draft: Path) -> None:
        processor.save(draft)
        requests.write(draft, processor, items)
        if (processor.text or processor.answer) and (source / TOKENIZER).is_file():
            shutil.copyfile(source / TOKENIZER, draft / TOKENIZER)
        elif processor.audio and processor.audio.letters:
            shutil.copyfile(source / VOCABULARY, draft / VOCABULARY)

    return stored(store, write)
