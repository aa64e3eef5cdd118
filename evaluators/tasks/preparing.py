"""Stores text, images or audio as samples, and puts those in their place in the settings."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from routetune.configs.settings import Settings
from routetune.configs.sources import Source
from routetune.evaluators.data.labels import reading as label_files
from routetune.evaluators.data.raw import kinds, rows
from routetune.evaluators.data.raw.batching import (
    Batcher,
    PromptBatcher,
    TextBatcher,
)
from routetune.evaluators.data.raw.classes import Classes, labels_of
from routetune.evaluators.data.raw.clip_batching import ClipBatcher
from routetune.evaluators.data.raw.image_batching import ImageBatcher
from routetune.evaluators.data.raw.processor import Processor
from routetune.evaluators.data.raw.sizes import Shape
from routetune.evaluators.data.raw.store import store_processor, stored
from routetune.evaluators.data.raw.texts import Item
from routetune.evaluators.errors import ModelError
from routetune.evaluators.model import files, signature
from routetune.evaluators.model.specs import ModelInfo, TensorSpec
from routetune.evaluators.tasks.classify.logits import Logits
from routetune.evaluators.tasks.detect.preparing import any_processor
from routetune.evaluators.tasks.encoder_decoder import preparing as as_examples
from routetune.evaluators.tasks.generate import recognition


def prepare(settings: Settings, folders: Sequence[Path], store: Path) -> Settings:
    """Prepare the raw data with the processor in the first of these folders that has one."""
    assert settings.model is not None
    if settings.has_parts:
        return as_examples.prepare(settings, folders, store)
    has_inputs = _is_raw(settings.inputs, settings, "--inputs")
    has_calibration = _is_raw(settings.calibration, settings, "--calibration")
    model = files.load(settings.model)
    inputs, outputs = signature.inputs(model), signature.outputs(model)
    folder, processor, assumed = any_processor(model, folders, settings)
    batcher = _batcher(processor, folder, inputs, outputs, settings)
    processor = batcher.processor
    takes_pairs = isinstance(batcher, TextBatcher) and _has_head(inputs, outputs, processor)
    prepared = settings
    notes = [*settings.notes, *assumed]
    items: Sequence[Item] = ()
    if has_inputs:
        found = rows.gather(settings.inputs, settings.labels, processor, takes_pairs=takes_pairs)
        items = found.items
        has_pairs = any(isinstance(item, tuple) for item in items)
        batcher.noun = "pair" if has_pairs else batcher.noun
        if takes_pairs and processor.head and processor.head.reads_pairs is None:
            processor = replace(processor, head=replace(processor.head, reads_pairs=has_pairs))
        prepared, own = _with_inputs(settings, found, batcher, Classes(processor, outputs), store)
        notes += own
    if has_calibration:
        found = rows.gather(
            settings.calibration, settings.labels, processor, takes_pairs=takes_pairs
        )
        source, seen = _store_batches(batcher, found.items, store)
        prepared = replace(prepared, calibration=(source,))
        notes += [f"For calibration: {_summary(batcher, len(found.items), seen)}", *found.notes]
    kept = store_processor(processor, folder, store, items)
    return replace(prepared, processor_folder=kept, notes=tuple(notes))


def _with_inputs(
    settings: Settings, found: rows.Rows, batcher: Batcher, classes: Classes, store: Path
) -> tuple[Settings, list[str]]:
    """The settings with these rows as their samples, and with their labels. Also return notes."""
    labels, label_notes = labels_of(found, settings, classes)
    source, seen = _store_batches(batcher, found.items, store)
    judges = (settings.score, settings.metric, settings.threshold, settings.mismatch_rate)
    prepared = replace(
        batcher.ranged(settings, seen),
        inputs=(source,),
        score_is_default=not any(judges),
        counted=_counted(batcher, seen),
    )
    if labels is not None:
        used = labels[: sum(shape[0] for shape in seen)]
        (path,) = stored(store, lambda draft: label_files.save(used, draft)).glob("labels.*")
        prepared = replace(prepared, labels=str(path))
    summary = " ".join([_summary(batcher, len(found.items), seen), *batcher.notes()])
    return prepared, [summary, *found.notes, *label_notes]


def _has_head(
    inputs: tuple[TensorSpec, ...], outputs: tuple[TensorSpec, ...], processor: Processor
) -> bool:
    """Only such a model reads two texts at once. One that embeds takes each alone."""
    logits = Logits.of(ModelInfo(inputs, outputs, ()), processor, 2)
    return logits is not None or any("logits" in spec.name for spec in outputs)


def _is_raw(sources: Sequence[Source], settings: Settings, flag: str) -> bool:
    are_raw = {kinds.is_raw(source, settings.labels) for source in sources}
    if len(are_raw) > 1:
        raise ModelError(f"{flag} names both raw data and tensors. Give one kind.")
    return True in are_raw


def _batcher(
    processor: Processor,
    folder: Path,
    inputs: Sequence[TensorSpec],
    outputs: Sequence[TensorSpec],
    settings: Settings,
) -> Batcher:
    if processor.audio:
        return ClipBatcher(processor, inputs, settings)
    if processor.image:
        return ImageBatcher(processor, inputs, settings)
    if recognition.recognise(inputs, outputs, settings):
        return PromptBatcher(processor, folder, settings)
    return TextBatcher(processor, folder, inputs, outputs, settings)


def _store_batches(
    batcher: Batcher, items: Sequence[Item], store: Path
) -> tuple[Source, list[Shape]]:
    """Also return each batch's shape. A last one that is too small for the model is left out."""
    fewest, size, _ = batcher.batch
    if len(items) < fewest:
        raise ModelError(
            f"A batch has at least {fewest} {batcher.noun}s, and there are only {len(items)}. "
            "Give more."
        )
    seen = []

    def write(folder: Path) -> None:
        for number, start in enumerate(range(0, len(items) - fewest + 1, size), 1):
            tensors = batcher.tensors(items[start : start + size])
            np.savez(folder / f"batch-{number}.npz", **tensors)  # type: ignore[arg-type]
            seen.append(next(iter(tensors.values())).shape)

    return Source(str(stored(store, write))), seen


def _counted(batcher: Batcher, seen: Sequence[Shape]) -> str:
    used = sum(shape[0] for shape in seen)
    return f"{used:,} {batcher.noun}{'' if used == 1 else 's'}"


def _summary(batcher: Batcher, count: int, seen: Sequence[Shape]) -> str:
    used = sum(shape[0] for shape in seen)
    counted = f"{_counted(batcher, seen)} {'was' if used == 1 else 'were'}"
    batched = f" in batches of {seen[0][0]}" if seen[0][0] > 1 else ""
    left_out = f" The last {count - used} fill no batch, and were left out." if count > used else ""
    return f"{counted} prepared{batched}.{left_out}"
