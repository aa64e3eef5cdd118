"""Exports a checkpoint, checks the export, and keeps it."""

import os
import traceback
from pathlib import Path

import torch

from routetune.configs.errors import InputError
from routetune.evaluators.checkpoints import programs
from routetune.evaluators.checkpoints import subject as subjects
from routetune.evaluators.checkpoints.contents import MODEL, NOTES, Checkpoint
from routetune.evaluators.checkpoints.subject import Case, Subject
from routetune.evaluators.errors import ModelError, first_line
from routetune.evaluators.processing.store import Draft


def export(checkpoint: Checkpoint, target: Path) -> None:
    """Make the folder `target`, with the ONNX file, its processor and notes for the user."""
    os.environ["HF_HUB_OFFLINE"] = "1"  # All that it may read is in its folder.
    with Draft(target.parent) as draft, torch.no_grad():
        try:
            described, cases, notes = _write(checkpoint, draft.folder)
        except (InputError, MemoryError):
            raise
        except Exception as error:  # Three libraries and an exporter, each with errors of its own.
            if isinstance(error, OSError) and error.errno:
                raise
            raise _failed(checkpoint.path, error, target.with_suffix(".log")) from None
        difference = subjects.largest_difference(draft.folder / MODEL, cases, checkpoint.path)
        where = f"At {len(cases)} shapes" if len(cases) > 1 else "On its example inputs"
        note = (
            f"The checkpoint ({described}) was exported by PyTorch {torch.__version__}. {where}, "
            f"its outputs are within {difference:.0e} of PyTorch's."
        )
        (draft.folder / NOTES).write_text("\n".join([note, *notes]), "utf-8")
        draft.keep(target.name)


def _write(checkpoint: Checkpoint, target: Path) -> tuple[str, list[Case], list[str]]:
    """Return what the model is, the cases to check its export by, and notes."""
    if checkpoint.library == "torch":
        return "a torch.export program", [programs.write(checkpoint.path, target)], []
    subject = _load(checkpoint, target)
    subjects.write(subject, target / MODEL)
    return subject.described, subject.cases, subject.notes


def _load(checkpoint: Checkpoint, target: Path) -> Subject:
    """Each library takes seconds to import, so only the one that is needed is."""
    folder = checkpoint.path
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
