"""Finds the parts of a model among a folder's files, by the names that Optimum gives them."""

from collections.abc import Collection
from pathlib import Path

ENCODER, DECODER, DECODER_WITH_PAST = "encoder", "decoder", "decoder_with_past"
NAMES = (ENCODER, DECODER, DECODER_WITH_PAST)
_MERGED = "decoder_model_merged.onnx"


def file_name(part: str) -> str:
    """The usual name of a part's file."""
    return f"{part}_model.onnx"


def among(listed: Collection[str]) -> dict[str, str]:
    """Each part's file, among these or in their `onnx` folder. Empty unless they make a model.

    Two decoders are preferred to the merged one, whose If hides its layers from most rewrites.
    """
    for folder in ("", "onnx/"):
        usual = {part: folder + file_name(part) for part in NAMES}
        found = {part: name for part, name in usual.items() if name in listed}
        if found.keys() < set(NAMES) and folder + _MERGED in listed:
            found[DECODER] = folder + _MERGED
            found.pop(DECODER_WITH_PAST, None)
        if ENCODER in found and DECODER in found:
            return found
    return {}


def files_in(folder: Path) -> dict[str, Path]:
    """Each part's file in this very folder."""
    listed = [path.name for path in folder.glob("*.onnx")]
    return {part: folder / name for part, name in among(listed).items()}


def onnx_files(model: Path) -> list[Path]:
    """The one file that a path names, or the parts in the folder that it names."""
    return list(files_in(model).values()) or [model]


def folder_of(model: Path) -> Path:
    """The folder that holds a model's files."""
    return onnx_files(model)[0].parent
