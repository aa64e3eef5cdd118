"""Text encoders: Transformers' own, and the whole pipeline of a sentence-transformers model."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import transformers

from routetune.evaluators.checkpoints import adapters, answers, loading
from routetune.evaluators.checkpoints.subject import Subject, of_one_call
from routetune.evaluators.data.raw import configuration, text_settings
from routetune.evaluators.data.raw.processor import TOKENIZER, Processor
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


def encoder(model: Any, folder: Path, target: Path) -> Subject:
    """A Transformers model that takes token ids."""
    tokenizer = own_tokenizer(folder)
    steps = {"padding": True, "truncation": True, "return_tensors": "np"}
    if tokenizer is None or tokenizer.pad_token is None:
        batches = [_random_tokens(model, shape) for shape in ((2, 7), (1, 3), (3, 12))]
    else:
        batches = [_known(tokenizer(texts, **steps)) for texts in _BATCHES]
    subject = of_one_call(model, lambda inputs: model(**inputs), batches, _AXES)
    subject.notes += save_processor(tokenizer, folder, target)
    if tokenizer is not None:
        texts = _taken(model, tokenizer)
        subject.questions = answers.of_its_tasks(model, tokenizer, texts, answers.TEXT_DIMS)
    return subject


def _taken(model: Any, tokenizer: Any) -> list[str]:
    """The awkward texts that the library can answer, also in a pair. It may know of no limit."""
    room = min(answers.MOST_TOKENS, getattr(model.config, "max_position_embeddings", np.inf))

    def fits(text: str) -> bool:
        length = len(tokenizer(text, verbose=False)[IDS])
        return length > 0 and (tokenizer.model_max_length <= room or 2 * length + 2 < room)

    return list(filter(fits, answers.TEXTS))


def sentence_model(folder: Path, target: Path) -> Subject:
    """The encoder with its pooling and whatever follows."""
    from sentence_transformers import SentenceTransformer

    def load(path: Path) -> Any:
        weights = dict(loading.WEIGHTS)
        return SentenceTransformer(str(path), device="cpu", model_kwargs=weights, **loading.LOCAL)

    model = adapters.loaded(folder, load, lambda each: each[0].auto_model).eval()
    features = getattr(model, "preprocess", None) or model.tokenize  # Renamed in version 5.4.
    notes = save_processor(model.tokenizer, folder, target)
    name = "sentence_embedding"
    if not notes:
        processor = Processor.load(target)
        assert processor.text is not None
        steps = replace(processor.text, cuts=True)
        # Only the bundle's tokenizer can tell the pooling where a prompt ends.
        has_prompt = steps.prefix or any(steps.prompts.values())
        if has_prompt and not all(getattr(each, "include_prompt", True) for each in model):
            name, steps = "token_embeddings", text_settings.with_modules(steps, folder)
        replace(processor, text=steps).save(target)
    batches = [_known(features(texts)) for texts in _BATCHES]
    subject = of_one_call(model, model, batches, _AXES, name)
    described = ", ".join(type(module).__name__ for module in model)
    return replace(subject, described=described, notes=notes, questions=answers.embeddings(model))


def own_tokenizer(folder: Path) -> Any:
    """The checkpoint's tokenizer, or None if it was saved without one."""
    if not any((folder / name).is_file() for name in _TOKENIZER_FILES):
        return None
    return transformers.AutoTokenizer.from_pretrained(folder, **loading.LOCAL)


def save_processor(
    tokenizer: Any, folder: Path, target: Path, *, in_parts: bool = False
) -> list[str]:
    """Put the settings beside the export, and the tokenizer if it gives the library's own ids.

    Return notes.
    """
    loading.copy_settings(folder, target)
    if tokenizer is None:
        return []
    tokenizer.save_pretrained(target)  # With the defaults of its class.
    processor = configuration.read(target, in_parts=in_parts)
    if processor and processor.text:
        steps = replace(processor.text, pad_id=tokenizer.pad_token_id or processor.text.pad_id)
        ours = Tokenizer(target, replace(steps, prefix="", lower_case=False, cuts=False))
        texts = list(answers.TEXTS)
        if list(map(ours.encode, texts)) == tokenizer(texts, verbose=False)[IDS]:
            replace(processor, text=steps).save(target)
            return []
    (target / TOKENIZER).unlink(missing_ok=True)
    return [f"Its {type(tokenizer).__name__} cannot run without Transformers, so give .npz files."]


def _known(features: Any) -> Tensors:
    return {name: np.asarray(features[name], np.int64) for name in _NAMES if name in features}


def _random_tokens(model: Any, shape: tuple[int, int]) -> Tensors:
    ids = np.random.default_rng(0).integers(model.config.vocab_size, size=shape)
    mask = np.ones_like(ids)
    mask[1:, -2:] = 0
    return {IDS: ids, "attention_mask": mask}
