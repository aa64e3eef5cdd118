"""Reads a processor from the files that Transformers, sentence-transformers and timm write."""

from dataclasses import replace
from pathlib import Path

from routetune.configs import encoding
from routetune.evaluators.data.raw import image_settings, speech_settings, text_settings
from routetune.evaluators.data.raw.processor import PROCESSOR, TOKENIZER, Head, Processor
from routetune.evaluators.model import companions
from routetune.evaluators.model.companions import Table

IMAGE_CONFIGURATION = "preprocessor_config.json"
_JOINT_CONFIGURATION = "processor_config.json"


def read(folder: Path, *, in_parts: bool = False, any_kind: bool = False) -> Processor | None:
    """The processor that the folder's files describe, if they describe one.

    A model `in_parts` also gets the steps of its answers. `any_kind` also takes an image processor
    that is not known, for a caller that will check it.
    """
    if (folder / PROCESSOR).is_file():
        return Processor.load(folder)
    with companions.reading(folder):
        found = _processor(folder, in_parts, any_kind)
        found = found and replace(found, head=_head(folder))
        return found and encoding.from_json(encoding.to_json(found), Processor)  # Checks the types.


def _processor(folder: Path, in_parts: bool, any_kind: bool) -> Processor | None:
    model = companions.stated(folder, "config.json")
    classes = _classes(model)
    answer = speech_settings.answer_steps(folder) if in_parts else None
    joint = companions.document(folder / _JOINT_CONFIGURATION)
    nested = joint.get("feature_extractor") or joint.get("image_processor")
    path = folder / (_JOINT_CONFIGURATION if nested else IMAGE_CONFIGURATION)
    stated = nested or companions.document(path)
    if speech_settings.is_audio(stated):
        audio = speech_settings.audio_steps(path, joint | stated)
        return Processor(audio=audio, classes=classes, answer=answer)
    if (folder / TOKENIZER).is_file():
        return Processor(text=text_settings.steps(folder, model), classes=classes, answer=answer)
    if "pretrained_cfg" in model:
        return Processor(image=image_settings.timm_steps(model["pretrained_cfg"]), classes=classes)
    if stated:
        return Processor(image=image_settings.steps(path, stated, model, any_kind), classes=classes)
    return None


def _head(folder: Path) -> Head:
    """sentence-transformers has kept a cross-encoder's activation in three places."""
    model = companions.stated(folder, "config.json")
    whole = companions.stated(folder, text_settings.MODEL_SETTINGS)
    activation = (
        whole.get("activation_fn")
        or model.get("sentence_transformers", {}).get("activation_fn")
        or model.get("sbert_ce_default_activation_function")
    )
    return Head(
        architecture=next(iter(model.get("architectures", ())), ""),
        problem_type=model.get("problem_type", ""),
        pair_activation=activation or "",
        reads_pairs=bool(activation or whole.get("model_type") == "CrossEncoder") or None,
    )


def _classes(model: Table) -> tuple[tuple[str, ...], ...]:
    """A label such as "tabby, tabby cat" goes by each of its parts too."""
    by_number = model.get("id2label") or {}
    labels = [by_number.get(str(number), "") for number in range(len(by_number))]
    labels = labels or model.get("label_names") or []
    return tuple(tuple(dict.fromkeys([str(each), *str(each).split(", ")])) for each in labels)
