"""Settles a decoder's limits and profiles, from its prompts, its own files and running it."""

from dataclasses import replace

import onnx_ir as ir

from routetune.configs.settings import Settings
from routetune.evaluators.data.samples.sample_shapes import sample_shapes
from routetune.evaluators.model import chat, companions, generation_settings, tokenizer_settings
from routetune.evaluators.model.fingerprint import file_sha256
from routetune.evaluators.model.specs import Decoder, ModelInfo, TensorSpec
from routetune.evaluators.model.steps import IDS, Steps
from routetune.evaluators.tasks.generate import limits, padding, prompt_files, recognition


def describe(
    model: ir.Model,
    inputs: tuple[TensorSpec, ...],
    outputs: tuple[TensorSpec, ...],
    settings: Settings,
) -> ModelInfo | None:
    """None for a model that is no decoder, and where the user brings caches of their own."""
    assert settings.model is not None
    decoder = recognition.recognise(inputs, outputs, settings)
    reader = prompt_files.reader_for(settings, inputs, outputs)
    if decoder is None or prompt_files.have_caches(reader, settings.inputs, decoder):
        return None
    seen = sample_shapes(settings, reader, prompt_files.read(reader, settings.inputs))
    recognition.refuse_optional_inputs(inputs, seen.outlines)
    prompts = [sample[IDS] for sample in seen.outlines]

    def steps(decoder: Decoder) -> Steps:
        return Steps(decoder, inputs, recognition.profiles(decoder, inputs, settings, prompts))

    stated = generation_settings.read(settings.model.parent)
    tokenizer = companions.find(settings.model.parent, companions.TOKENIZER)
    with companions.reading(tokenizer.parent):
        tokenizer_settings.require_agreement(settings.model.parent, companions.document(tokenizer))
    decoder = replace(
        decoder,
        max_context=recognition.tuned_context(decoder, inputs, settings, prompts),
        stop_tokens=stated.stop_tokens,
        head_size=stated.head_size,
        tokenizer_sha256=file_sha256(tokenizer) if tokenizer.is_file() else "",
        chat=chat.read(settings.model),
        rules=stated.rules,
    )
    decoder = limits.measure(steps(decoder), settings, stated)
    decoder = padding.with_slot_mask(steps(decoder), model, settings)
    return ModelInfo(
        inputs,
        outputs,
        recognition.profiles(decoder, inputs, settings, prompts),
        decoder,
        yielded_sha256=seen.yielded_sha256,
        notes=(*recognition.notes(steps(decoder)), *stated.rules.notes()),
        needs_clean_copy=decoder.needs_slot_mask,
    )
