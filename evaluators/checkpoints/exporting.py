"""Exports a checkpoint, checks the export, and keeps it."""

import os
import traceback
from pathlib import Path

import torch

from routetune.configs.errors import InputError
from routetune.evaluators.checkpoints import subject as subjects
from routetune.evaluators.checkpoints.contents import MODEL, NOTES, Checkpoint
from routetune.evaluators.checkpoints.subject import Subject
from routetune.evaluators.errors import ModelError, first_line
from routetune.evaluators.processing.store import Draft


def export(checkpoint: Checkpoint, target: Path) -> None:
    """Make the folder `target`, with the ONNX file, its processor and notes for the user."""
    os.environ["HF_HUB_OFFLINE"] = "1"  # All that it may read is in its folder.
    with Draft(target.parent) as draft, torch.no_grad():
        try:
            subject = _load(checkpoint, draft.folder)
            subjects.write(subject, draft.folder / MODEL)
        except (InputError, MemoryError):
            raise
        except Exception as error:  # Three libraries and an exporter, each with errors of its own.
            if isinstance(error, OSError) and error.errno:
                raise
            raise _failed(checkpoint.folder, error, target.with_suffix(".log")) from None
        difference = subjects.largest_difference(
            draft.folder / MODEL, subject.cases, checkpoint.folder
        )
        note = (
            f"The checkpoint ({subject.described}) was exported by PyTorch {torch.__version__}. At "
            f"{len(subject.cases)} shapes, its outputs are within {difference:.0e} of PyTorch's."
        )
        (draft.folder / NOTES).write_text("\n".join([note, *subject.notes]), "utf-8")
        draft.keep(target.name)


def _load(checkpoint: Checkpoint, target: Path) -> Subject:
    """Each library takes seconds to import, so only the one that is needed is."""
    folder = checkpoint.folder
    if checkpoint.library == "timm":
        from routetune.evaluators.checkpoints import images

        return images.timm_model(folder, target)
    from routetune.evaluators.checkpoints import causal, images, loading, text

    if checkpoint.library == "sentence_transformers":
        return text.sentence_model(folder, target)
    model = loading.load(folder)
    if loading.is_causal(model):
        return causal.language_model(model, folder, target)
    if model.main_input_name == "pixel_values":
        return images.transformers_model(model, folder, target)
    if model.main_input_name == "input_ids" and not hasattr(model.config, "vision_config"):
        return text.encoder(model, folder, target)
    raise loading.not_exported(type(model).__name__)


def _failed(source: Path, error: Exception, log: Path) -> ModelError:
    log.write_text("".join(traceback.format_exception(error)), "utf-8")
    cause = first_line(error.__cause__ or error).rstrip(".")
    return ModelError(
        f"{source} could not be exported: {cause}. Check that its files are whole, or export it to "
        f"ONNX yourself. The details are in {log}."
    )
