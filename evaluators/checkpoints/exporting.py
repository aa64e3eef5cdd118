"""Exports a checkpoint, checks the export, and keeps it."""

import os
import traceback
from pathlib import Path

import torch

from routetune.configs import atomic
from routetune.configs.errors import InputError
from routetune.evaluators.checkpoints import programs
from routetune.evaluators.checkpoints import subject as subjects
from routetune.evaluators.checkpoints.contents import MODEL, NOTES, Checkpoint
from routetune.evaluators.checkpoints.subject import Case, Subject
from routetune.evaluators.errors import ModelError, first_line


def export(checkpoint: Checkpoint, target: Path) -> None:
    """Make the folder `target`, with the ONNX files, their processor and notes for the user."""
    os.environ["HF_HUB_OFFLINE"] = "1"  # All that it may read is in its folder.
    with atomic.draft_folder(target) as draft, torch.no_grad():
        try:
            described, cases, notes = _write(checkpoint, draft)
        except (InputError, MemoryError):
            raise
        except Exception as error:  # Three libraries and an exporter, each with errors of its own.
            if isinstance(error, OSError) and error.errno:
                raise
            raise _failed(checkpoint.path, error, target.with_suffix(".log")) from None
        difference = max(
            subjects.largest_difference(draft / name, own, checkpoint.path)
            for name, own in cases.items()
        )
        count = max(map(len, cases.values()))
        where = f"At {count} shapes" if count > 1 else "On its example inputs"
        note = (
            f"The checkpoint ({described}) was exported by PyTorch {torch.__version__}. {where}, "
            f"its outputs are within {difference:.0e} of PyTorch's."
        )
        (draft / NOTES).write_text("\n".join([note, *notes]), "utf-8")
        atomic.keep(draft, target.name)


def _write(checkpoint: Checkpoint, target: Path) -> tuple[str, dict[str, list[Case]], list[str]]:
    """Return what the model is, the cases to check each file by, and notes."""
    if checkpoint.library == "torch":
        return "a torch.export program", {MODEL: [programs.write(checkpoint.path, target)]}, []
    loaded = _load(checkpoint, target)
    by_file = {MODEL: loaded} if isinstance(loaded, Subject) else loaded
    for name, subject in by_file.items():
        subjects.write(subject, target / name)
    notes = [note for each in by_file.values() for note in each.notes]
    return subject.described, {name: each.cases for name, each in by_file.items()}, notes


def _load(checkpoint: Checkpoint, target: Path) -> Subject | dict[str, Subject]:
    """Each library takes seconds to import, so only the one that is needed is."""
    folder = checkpoint.path
    if checkpoint.library == "timm":
        from routetune.evaluators.checkpoints import images

        return images.timm_model(folder, target)
    from routetune.evaluators.checkpoints import (
        causal,
        encoder_decoder,
        images,
        loading,
        speech,
        text,
    )

    if checkpoint.library == "sentence_transformers":
        return text.sentence_model(folder, target)
    model = loading.load(folder)
    if loading.is_causal(model):
        return causal.language_model(model, folder, target)
    if loading.is_encoder_decoder(model):
        return encoder_decoder.parts(model, folder, target)
    if model.main_input_name == "input_values":
        return speech.encoder(model, folder, target)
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
