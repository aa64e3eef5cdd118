"""Text encoders: Transformers' own, and the whole pipeline of a sentence-transformers model."""

import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from routetune.configs import atomic
from routetune.evaluators.checkpoints import loading
from routetune.evaluators.checkpoints.subject import Case, Subject, as_torch
from routetune.evaluators.data.raw import configuration
from routetune.evaluators.data.raw.processor import TOKENIZER
from routetune.evaluators.data.raw.tokenizing import IDS, Tokenizer
from routetune.evaluators.model.tensors import Tensors

_AXES = {0: "batch", 1: "sequence"}
_NAMES = (IDS, "attention_mask", "token_type_ids")
_BATCHES = (
    ["The ferry leaves at six.", "Add the flour slowly, then knead it until it no longer sticks."],
    ["Why?"],
    ["Café MÜLLER, 3 €", "no", "Nobody expected the old bridge to outlast the flood. " * 4],
)
_TOKENIZER_FILES = (TOKENIZER, "tokenizer_config.json", "vocab.txt", "vocab.json")
_SETTINGS_FILES = (
    *("config.json", "generation_config.json"),
    *("sentence_bert_config.json", "config_sentence_transformers.json"),
)


def encoder(model: Any, folder: Path, target: Path) -> Subject:
    """A Transformers model that takes token ids."""
    tokenizer = own_tokenizer(folder)
    steps = {"padding": True, "truncation": True, "return_tensors": "np"}
    if tokenizer is None or tokenizer.pad_token is None:
        batches = [_random_tokens(model, shape) for shape in ((2, 7), (1, 3), (3, 12))]
    else:
        batches = [_known(tokenizer(texts, **steps)) for texts in _BATCHES]
    answers = [model(**as_torch(inputs)) for inputs in batches]
    names = loading.output_names(answers[0])

    def call(inputs: dict[str, torch.Tensor]) -> list[torch.Tensor]:
        answer = model(**inputs)
        return [answer[name] for name in names]

    cases = [
        Case(inputs, {name: answer[name].numpy() for name in names})
        for inputs, answer in zip(batches, answers, strict=True)
    ]
    subject = Subject(model, call, dict.fromkeys(batches[0], _AXES), cases, type(model).__name__)
    if tokenizer is not None:
        subject.notes += save_tokenizer(tokenizer, folder, target)
    return subject


def sentence_model(folder: Path, target: Path) -> Subject:
    """The encoder with its pooling and whatever follows, held to the library's own `encode`."""
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(
        str(folder), device="cpu", model_kwargs=dict(loading.WEIGHTS), **loading.LOCAL
    ).eval()
    prefix = model.prompts.get(model.default_prompt_name) or ""
    features = getattr(model, "preprocess", None) or model.tokenize  # Renamed in version 5.4.

    def inputs_of(texts: list[str]) -> Tensors:
        return _known(features([prefix + text for text in texts]))

    def call(inputs: dict[str, torch.Tensor]) -> list[torch.Tensor]:
        return [model(inputs)["sentence_embedding"]]

    cases = [Case(inputs_of(each), {"sentence_embedding": model.encode(each)}) for each in _BATCHES]
    described = ", ".join(type(module).__name__ for module in model)
    subject = Subject(model, call, dict.fromkeys(cases[0].inputs, _AXES), cases, described)
    subject.notes += save_tokenizer(
        model.tokenizer, folder, target, lambda text: inputs_of([text])[IDS][0].tolist()
    )
    return subject


def own_tokenizer(folder: Path) -> Any:
    """The checkpoint's tokenizer, or None if it was saved without one."""
    if not any((folder / name).is_file() for name in _TOKENIZER_FILES):
        return None
    return transformers.AutoTokenizer.from_pretrained(folder, **loading.LOCAL)


def save_tokenizer(
    tokenizer: Any, folder: Path, target: Path, ids_of: Callable[[str], list[int]] | None = None
) -> list[str]:
    """Put the processor beside the export, if it gives the library's own ids. Return notes."""
    ids_of = ids_of or _ids_of(tokenizer)
    with atomic.draft_folder(target / "processor") as draft:
        tokenizer.save_pretrained(draft)
        for name in _SETTINGS_FILES:
            if (folder / name).is_file():
                shutil.copyfile(folder / name, draft / name)
        processor = configuration.read(draft)
        if processor and processor.text:
            steps = replace(processor.text, pad_id=tokenizer.pad_token_id or processor.text.pad_id)
            ours = Tokenizer(draft, steps)
            if all(ours.encode(text) == ids_of(text) for texts in _BATCHES for text in texts):
                replace(processor, text=steps).save(target)
                (draft / TOKENIZER).rename(target / TOKENIZER)
                return []
    return [f"Its {type(tokenizer).__name__} cannot run without Transformers, so give .npz files."]


def _ids_of(tokenizer: Any) -> Callable[[str], list[int]]:
    return lambda text: list(tokenizer(text, truncation=True)[IDS])


def _known(features: Any) -> Tensors:
    return {name: np.asarray(features[name], np.int64) for name in _NAMES if name in features}


def _random_tokens(model: Any, shape: tuple[int, int]) -> Tensors:
    ids = np.random.default_rng(0).integers(model.config.vocab_size, size=shape)
    mask = np.ones_like(ids)
    mask[1:, -2:] = 0
    return {IDS: ids, "attention_mask": mask}
