"""Stores the user's texts or clips as the examples of a model in parts."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from routetune.configs.errors import about
from routetune.configs.settings import Settings
from routetune.configs.sources import Source
from routetune.evaluators.data.raw import rows, transcripts, waveforms
from routetune.evaluators.data.raw.processor import TOKENIZER, USUAL_TOKENS, Processor
from routetune.evaluators.data.raw.store import find_processor, store_processor, stored
from routetune.evaluators.data.raw.tokenizing import Tokenizer
from routetune.evaluators.errors import ModelError
from routetune.evaluators.tasks.encoder_decoder import examples


def prepare(settings: Settings, folders: Sequence[Path], store: Path) -> Settings:
    """Return the settings with stored examples and a stored processor in them."""
    folder, processor = find_processor(folders, settings)
    if processor.answer is None or not (folder / TOKENIZER).is_file():
        with about("processor"):
            raise ModelError(
                f"A model in parts needs its {TOKENIZER}, and a config.json that gives its "
                f"decoder_start_token_id. {folder} lacks one: name another folder with --processor."
            )
    processor = limited(processor, settings)
    notes = list(settings.notes)

    def keep(sources: Sequence[Source], *, with_labels: bool) -> tuple[Source, ...]:
        if not sources:
            return ()
        found = rows.gather(sources, settings.labels, processor)
        labels = transcripts.of(found, settings.labels) if with_labels else None
        path = stored(store, lambda draft: examples.write(draft, _read(found, processor), labels))
        notes.extend(found.notes)
        if with_labels:
            notes.extend(_notes(found, processor, folder, has_labels=labels is not None))
        return (Source(str(path)),)

    return replace(
        settings,
        inputs=keep(settings.inputs, with_labels=True),
        calibration=keep(settings.calibration, with_labels=False),
        labels=None,
        score="wer",
        processor_folder=store_processor(processor, folder, store),
        notes=tuple(notes),
    )


def limited(processor: Processor, settings: Settings) -> Processor:
    """With the lengths that the parts are to be gated for."""
    answer, text = processor.answer, processor.text
    assert answer is not None
    most = settings.max_context or answer.max_tokens
    if not len(answer.prefix) < most <= answer.max_tokens:
        raise ModelError(
            f"--max-context cannot be {most}. This model's answers take from "
            f"{len(answer.prefix) + 1} to {answer.max_tokens} tokens."
        )
    if text:
        limit = settings.prompt_tokens or text.max_tokens or USUAL_TOKENS
        text = replace(text, max_tokens=limit, cuts=False)
    elif settings.prompt_tokens:
        raise ModelError("This model takes audio, and no prompt. Leave --prompt-tokens out.")
    return replace(processor, text=text, answer=replace(answer, max_tokens=most))


def _read(found: rows.Rows, processor: Processor) -> Iterator[examples.Example]:
    for item in map(str, found.items):
        yield waveforms.read(Path(item), processor.audio.sample_rate) if processor.audio else item


def _notes(found: rows.Rows, processor: Processor, folder: Path, *, has_labels: bool) -> list[str]:
    assert processor.answer is not None
    noun = "clip" if processor.audio else "text"
    count = f"1 {noun} was" if len(found.items) == 1 else f"{len(found.items):,} {noun}s were"
    truth = "their labels" if has_labels else "the reference's, since there are no labels"
    notes = [f"{count} prepared. The word error rate compares the answers with {truth}."]
    if processor.text:
        tokenizer, limit = Tokenizer(folder, processor.text), processor.text.max_tokens or 0
        if cut := sum(len(tokenizer.encode(str(item))) > limit for item in found.items):
            notes.append(f"Of these samples, {cut:,} are cut at the limit of {limit:,} tokens.")
    return notes + processor.answer.notes()
