"""Holds the call that a bundle will offer to the model's own library, from raw input to answer."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from routetune.configs.settings import make_settings
from routetune.evaluators import tasks
from routetune.evaluators.backends.program import MAIN, FunctionRunner, Program
from routetune.evaluators.checkpoints.contents import MODEL
from routetune.evaluators.checkpoints.subject import TOLERANCE, Questions, difference
from routetune.evaluators.data.raw.processor import Processor
from routetune.evaluators.errors import ModelError
from routetune.evaluators.model import layout
from routetune.evaluators.model.reference import Reference
from routetune.evaluators.model.tensors import Array
from routetune.evaluators.tasks.base import Question
from routetune.evaluators.tasks.encoder_decoder.preparing import limited
from routetune.evaluators.tasks.inspection import inspect

TEXTS = (
    *("Why?", "", " translate English to German:  Isn't it late , Anna ?\n"),
    "Café MÜLLER, 3 € — 東京は晴れ。Привет! مرحبا 🙂",
    "Nobody expected the old bridge to outlast the flood. " * 60,
)
MOST_TOKENS = 1024
TEXT_DIMS = f"batch=1,2,8 sequence=1,8,{MOST_TOKENS}"
_NEW_TOKENS = 8
# Two fp32 runtimes may each choose another of two logits that are closer than this.
_TIE = 1e-3


def compared(
    target: Path, references: Mapping[str, Reference], ask: Questions, source: Path
) -> int:
    """Return how many answers are the library's, or raise ModelError for one that is not.

    The call may refuse some inputs, such as those that are too long, but not all.
    """
    agreed, refusals = 0, []
    with closing(_task(target, references, ask.dims)) as task:
        questions = list(ask.of(task))
        for shown, ours, theirs in questions:
            try:
                found = ours()
            except ModelError as refusal:
                refusals.append(refusal)
                continue
            if (expected := theirs()) is not None and not _same(found, expected):
                raise ModelError(
                    f"The export of {source} answers {shown!r:.60} with {found!r:.80}, and its own "
                    f"library with {expected!r:.80}. A setting in its files is not applied. Export "
                    "it to ONNX yourself, and sweep that file."
                )
            agreed += expected is not None
    if refusals and len(refusals) == len(questions):
        raise refusals[0]
    return agreed


def of_its_tasks(model: Any, preprocessor: Any, items: Sequence[Any], dims: str) -> Questions:
    """Those of every task that takes the model, since one export serves whichever --task names."""

    def of(found: Any) -> Iterator[Question]:
        for task in (each for each in tasks.every() if each.takes(found.info, found.processor)):
            own = task.for_model(found.info)(found.program, found.info, found.folder)
            yield from own.questions(model, preprocessor, items)

    return Questions(of, dims)


def embeddings(model: Any) -> Questions:
    """For a sentence-transformers model. Texts are padded beside each other, but for the long."""

    def of(task: Any) -> Iterator[Question]:
        for texts in (list(TEXTS[:-1]), TEXTS[-1]):
            yield texts, partial(task.embed, texts), partial(model.encode, texts)

    return Questions(of, TEXT_DIMS)


def continuations(model: Any, tokenizer: Any) -> Questions:
    """For a decoder, or for an encoder and a decoder that read text."""

    def theirs(text: str) -> str | None:
        if tokenizer.chat_template and not model.config.is_encoder_decoder:
            message = [{"role": "user", "content": text}]
            given = tokenizer.apply_chat_template(
                message, add_generation_prompt=True, return_tensors="pt"
            )
        else:
            given = tokenizer(text, return_tensors="pt")
        ids = given["input_ids"]
        stops = np.ravel(model.generation_config.stop_strings or []).tolist()
        options = {"tokenizer": tokenizer} if stops else {}
        made = _generated(model, ids, _NEW_TOKENS, attention_mask=torch.ones_like(ids), **options)
        if made is None:
            return None
        start = 1 if model.config.is_encoder_decoder else ids.shape[1]
        has_ended = made[-1] in np.ravel(model.generation_config.eos_token_id).tolist()
        before, whole = (
            tokenizer.decode(each, skip_special_tokens=True)
            for each in (made[:start], made[: len(made) - has_ended])
        )
        if not whole.startswith(before):  # The answer has changed how the prompt's end reads.
            return None
        return str(re.split("|".join(map(re.escape, stops)) or "(?!)", whole[len(before) :])[0])

    def of(task: Any) -> Iterator[Question]:
        for text in TEXTS:
            ours = partial(task.generate, text, max_new_tokens=_NEW_TOKENS)
            yield text, ours, partial(theirs, text)

    return Questions(of)


def transcripts(model: Any, extractor: Any, tokenizer: Any, sound: Array) -> Questions:
    """For a speech recogniser, on a sound, on silence, and with a language if it has a choice."""

    def theirs(clip: Array, most: int, **options: str) -> str | None:
        given = extractor(clip, sampling_rate=extractor.sampling_rate, return_tensors="pt")
        features = given[model.main_input_name]
        if model.config.is_encoder_decoder:
            made = _generated(model, features, most, **options)
            said = None if made is None else tokenizer.decode(made, skip_special_tokens=True)
        else:
            logits = model(features).logits[0]
            said = None if _has_tie(logits) else tokenizer.decode(logits.argmax(-1))
            said = said and re.sub("|".join(map(re.escape, tokenizer.all_special_tokens)), "", said)
        return said and " ".join(said.split())

    def of(task: Any) -> Iterator[Question]:
        most, named = _NEW_TOKENS, []
        if steps := task.processor.answer:  # Noise could be answered at great length.
            most = min(most, steps.max_tokens // 2)
            task.processor = replace(task.processor, answer=replace(steps, max_new_tokens=most))
            named = [("a tone", sound, {"language": code}) for code in list(steps.languages)[-1:]]
        for shown, clip, options in [("a tone", sound, {}), ("silence", 0 * sound, {}), *named]:
            ours = partial(task.transcribe, clip, **options)
            yield shown, ours, partial(theirs, clip, most, **options)

    return Questions(of, "" if model.config.is_encoder_decoder else f"samples={len(sound)}")


def _generated(model: Any, given: Any, most: int, **options: Any) -> list[int] | None:
    """The library's greedy tokens. None after a tie, or a timestamp, which we never choose."""
    steps = []

    def watch(ids: Any, scores: Any) -> Any:
        steps.append(scores[0])
        return scores

    made = model.generate(
        given, max_new_tokens=most, do_sample=False, logits_processor=[watch], **options
    )
    scores = torch.stack(steps)
    last = getattr(model.generation_config, "no_timestamps_token_id", None) or scores.shape[1]
    return None if _has_tie(scores) or scores.argmax(-1).max() > last else list(made[0].tolist())


def _has_tie(logits: Any) -> bool:
    best, second = logits.topk(2).values.T
    return bool((best - second < _TIE).any())


def _same(found: Any, expected: Any) -> bool:
    """Arrays and floats need only be close. Of a dictionary, the keys of ours count."""
    if isinstance(expected, str | int):
        return bool(found == expected)
    if isinstance(expected, float | np.floating):
        return bool(abs(found - expected) <= TOLERANCE * max(abs(float(expected)), 1))
    if isinstance(expected, Mapping):
        return all(_same(value, expected[key]) for key, value in found.items())
    if isinstance(expected, list | tuple):
        return len(found) == len(expected) and all(map(_same, found, expected))
    return difference(found, expected) <= TOLERANCE


def _task(target: Path, references: Mapping[str, Reference], dims: str) -> Any:
    """The task that a sweep would find, over the files as they were exported."""
    files = layout.files_in(target)
    options = {"model": target if files else target / MODEL, "dim": dims or None}
    settings = replace(make_settings(None, options), processor_folder=target)
    info = inspect(settings)
    paths = files or {MAIN: target / MODEL}
    program = Program({name: _runner(references[path.name]) for name, path in paths.items()})
    task = tasks.of(info)(program, info, target)
    if files:
        task.processor = limited(Processor.load(target), settings)
    return task


def _runner(reference: Reference) -> FunctionRunner:
    return FunctionRunner(lambda inputs, profile: reference.run(inputs))
