"""Exports a checkpoint, checks the export, and keeps it."""

import os
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from routetune.configs import atomic
from routetune.configs.errors import InputError
from routetune.evaluators.checkpoints import answers, programs
from routetune.evaluators.checkpoints import subject as subjects
from routetune.evaluators.checkpoints.contents import MODEL, NOTES, Checkpoint
from routetune.evaluators.checkpoints.subject import Subject
from routetune.evaluators.data.raw.processor import PROCESSOR
from routetune.evaluators.errors import ModelError, first_line


def export(checkpoint: Checkpoint, target: Path) -> None:
    """Make the folder `target`, with the ONNX files, their processor and notes for the user."""
    os.environ["HF_HUB_OFFLINE"] = "1"  # All that it may read is in its folder.
    with atomic.draft_folder(target) as draft, torch.no_grad():
        try:
            notes = _write(checkpoint, draft)
        except (InputError, MemoryError):
            raise
        except Exception as error:  # Three libraries and an exporter, each with errors of its own.
            if isinstance(error, OSError) and error.errno:
                raise
            raise _failed(checkpoint.path, error, target.with_suffix(".log")) from None
        (draft / NOTES).write_text("\n".join(notes), "utf-8")
        atomic.keep(draft, target.name)


def _write(checkpoint: Checkpoint, target: Path) -> list[str]:
    """Write the files, check them, and return notes."""
    source = checkpoint.path
    if checkpoint.library == "torch":
        _, apart = subjects.checked(target / MODEL, [programs.write(source, target)], source)
        return [_note("a torch.export program", "On its example inputs", apart)]
    loaded = _load(checkpoint, target)
    by_file = {MODEL: loaded} if isinstance(loaded, Subject) else loaded
    references, largest = {}, 0.0
    for name, subject in by_file.items():
        subjects.write(subject, target / name)
        references[name], apart = subjects.checked(target / name, subject.cases, source)
        largest = max(largest, apart)
    first = next(iter(by_file.values()))
    note = _note(first.described, f"At {len(first.cases)} shapes", largest)
    if first.questions and (target / PROCESSOR).is_file():
        agreed = answers.compared(target, references, first.questions, source)
        if agreed:
            note += f" From raw data, {agreed} test calls were answered as its library does."
    return [note, *first.notes]


def _note(described: str, where: str, apart: float) -> str:
    return (
        f"The checkpoint ({described}) was exported by PyTorch {torch.__version__}. {where}, its "
        f"outputs are within {apart:.0e} of PyTorch's."
    )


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
    _, kind = loading.recognise(folder)
    exporters: dict[loading.Kind, Callable[[Any, Path, Path], Subject | dict[str, Subject]]] = {
        loading.Kind.CAUSAL: causal.language_model,
        loading.Kind.ENCODER_DECODER: encoder_decoder.parts,
        loading.Kind.TEXT: text.encoder,
        loading.Kind.IMAGE: images.transformers_model,
        loading.Kind.SPEECH: speech.encoder,
    }
    return exporters[kind](loading.load(folder), folder, target)


def _failed(source: Path, error: Exception, log: Path) -> ModelError:
    log.write_text("".join(traceback.format_exception(error)), "utf-8")
    cause = first_line(error.__cause__ or error).rstrip(".")
    return ModelError(
        f"{source} could not be exported: {cause}. Check that its files are whole, or export it to "
        f"ONNX yourself. The details are in {log}."
    )
