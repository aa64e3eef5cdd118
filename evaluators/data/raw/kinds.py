"""Tells raw data from stored tensors, by the names of their files."""

from pathlib import Path

from routetune.configs.sources import Source
from routetune.evaluators.data.raw.processor import Processor
from routetune.evaluators.model.fingerprint import RAW_SUFFIXES, visible_files

TEXT = (".txt", ".jsonl", ".ndjson", ".csv", ".tsv")
IMAGES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".avif", ".heic"),
)
AUDIO = (".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a", ".aiff", ".aif", ".aac", ".wma")
_TENSORS = (".npz", ".npy", ".pb", *RAW_SUFFIXES)


def taken_by(processor: Processor) -> tuple[str, tuple[str, ...]]:
    """The kind of data that a processor takes, and how the names of such files end."""
    if processor.audio:
        return "audio", AUDIO
    return ("text", TEXT) if processor.text else ("images", IMAGES)


def files_of(source: Source) -> list[Path]:
    """The file that a source names, or the visible files in and under its folder."""
    path = Path(source.path)
    return list(visible_files(path)) if path.is_dir() else [path]


def is_raw(source: Source, labels: str | None) -> bool:
    """Whether a source holds text, images or audio, and no tensors."""
    if not source.path:
        return False
    files = files_of(source)
    suffixes = {file.suffix.lower() for file in files if str(file) != labels or len(files) == 1}
    if suffixes.intersection(_TENSORS):
        return False
    if suffixes.intersection((*IMAGES, *AUDIO)):
        return True
    # A text file beside Polygraphy's JSON only describes it.
    return bool(suffixes.intersection(TEXT)) and ".json" not in suffixes
