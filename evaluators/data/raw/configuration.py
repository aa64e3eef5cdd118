"""Reads a processor from the files that Transformers, sentence-transformers and timm write."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from routetune.configs import encoding
from routetune.configs.files import decode_text
from routetune.evaluators.data.raw import speech_settings
from routetune.evaluators.data.raw.processor import (
    PROCESSOR,
    TOKENIZER,
    VOCABULARY,
    ImageSteps,
    Processor,
    TextSteps,
)
from routetune.evaluators.errors import ModelError, first_line

Table = Mapping[str, Any]
IMAGE_CONFIGURATION = "preprocessor_config.json"
_FILTERS = {"nearest": 0, "lanczos": 1, "bilinear": 2, "bicubic": 3}
# Transformers' processors that only resize, crop and normalize, by what a single size means.
_SQUARE = ("ViT", "DeiT", "Beit", "Siglip")
_BY_SHORTER_SIDE = ("ConvNext", "Bit", "CLIP", "MobileNetV1", "MobileNetV2")
_CONVNEXT_WARPS_FROM = 384
_NO_LIMIT = 1 << 20  # Transformers writes 1e30 for a tokenizer without one.


def read(folder: Path, *, any_kind: bool = False) -> Processor | None:
    """The processor that the folder's files describe, if they describe one.

    `any_kind` also takes an image processor that is not known, for a caller that will check it.
    """
    if (folder / PROCESSOR).is_file():
        return Processor.load(folder)
    try:
        found = _processor(folder, any_kind)
        return found and encoding.from_json(encoding.to_json(found), Processor)  # Checks the types.
    except ModelError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, encoding.DecodeError) as error:
        raise ModelError(
            f"The processor's settings in {folder} are incomplete or wrong ({error!r}). Save them "
            "again with save_pretrained."
        ) from None


def document(path: Path) -> Any:
    """What a JSON file holds. One that is not there is an empty table."""
    try:
        return json.loads(decode_text(path.read_bytes()))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, RecursionError) as error:
        raise ModelError(
            f"{path} cannot be read: {first_line(error)}. Download or save it again."
        ) from None


def _processor(folder: Path, any_kind: bool) -> Processor | None:
    model = document(folder / "config.json")
    classes = _classes(model)
    answer = None
    generation = document(folder / "generation_config.json")
    if model.get("is_encoder_decoder") and "decoder_start_token_id" in model | generation:
        answer = speech_settings.answer_steps(model, generation)
    extractor = document(folder / "processor_config.json").get("feature_extractor")
    extractor = extractor or document(folder / IMAGE_CONFIGURATION)
    if "sampling_rate" in extractor:
        vocabulary = {} if answer else document(folder / VOCABULARY)
        audio = speech_settings.audio_steps(extractor, vocabulary)
        return Processor(audio=audio, classes=classes, answer=answer)
    if (folder / TOKENIZER).is_file():
        return Processor(text=_text_steps(folder, model), classes=classes, answer=answer)
    if "pretrained_cfg" in model:
        return Processor(image=_timm_steps(model["pretrained_cfg"]), classes=classes)
    if stated := document(folder / IMAGE_CONFIGURATION):
        return Processor(image=_image_steps(stated, any_kind), classes=classes)
    return None


def _classes(model: Table) -> tuple[tuple[str, ...], ...]:
    """A label such as "tabby, tabby cat" goes by each of its parts too."""
    by_number = model.get("id2label") or {}
    labels = [by_number.get(str(number), "") for number in range(len(by_number))]
    labels = labels or model.get("label_names") or []
    return tuple(tuple(dict.fromkeys([str(each), *str(each).split(", ")])) for each in labels)


def _text_steps(folder: Path, model: Table) -> TextSteps:
    stated = document(folder / "special_tokens_map.json") | document(
        folder / "tokenizer_config.json"
    )
    sentence = document(folder / "sentence_bert_config.json")
    prompts = document(folder / "config_sentence_transformers.json")
    limits = [
        sentence.get("max_seq_length") or stated.get("model_max_length"),
        model.get("max_position_embeddings") or model.get("n_positions"),
    ]
    padding = stated.get("pad_token") or stated.get("eos_token")
    padding = padding["content"] if isinstance(padding, dict) else padding
    added = document(folder / TOKENIZER).get("added_tokens", [])
    pad_ids = [token["id"] for token in added if token["content"] == padding]
    return TextSteps(
        max_tokens=min(
            (int(each) for each in limits if each and 0 < each < _NO_LIMIT), default=None
        ),
        pad_id=pad_ids[0] if pad_ids else model.get("pad_token_id") or 0,
        pads_left=stated.get("padding_side") == "left",
        prefix=(prompts.get("prompts") or {}).get(prompts.get("default_prompt_name")) or "",
        lower_case=bool(sentence.get("do_lower_case")),
        pooling=_pooling(document(folder / "1_Pooling/config.json")),
    )


def _pooling(stated: Table) -> str:
    if "pooling_mode" in stated:
        return str(stated["pooling_mode"])
    modes = [key for key, is_on in stated.items() if key.startswith("pooling_mode_") and is_on]
    names = "+".join(mode.removeprefix("pooling_mode_") for mode in modes)
    return {"mean_tokens": "mean", "cls_token": "cls", "": "mean"}.get(names, names)


def _timm_steps(stated: Table) -> ImageSteps:
    _, height, width = stated["input_size"]
    share = stated.get("crop_pct") or 0.875
    mode = stated.get("crop_mode") or "center"
    larger = (math.floor(height / share), math.floor(width / share))
    if mode != "squash" and (mode != "center" or height != width):
        raise ModelError(
            f"timm's '{mode}' crop to {height}x{width} is not built in. Prepare the images with "
            "timm, and give them as .npz files."
        )
    return ImageSteps(
        larger if mode == "squash" else larger[0],
        _FILTERS[stated.get("interpolation") or "bicubic"],
        (height, width),
        1 / 255,
        tuple(stated["mean"]),
        tuple(stated["std"]),
        rounds_crop=True,
    )


def _image_steps(stated: Table, any_kind: bool) -> ImageSteps:
    name = stated.get("image_processor_type") or stated.get("feature_extractor_type") or "ViT"
    kind = name.partition("ImageProcessor")[0].partition("FeatureExtractor")[0]
    if kind not in (*_SQUARE, *_BY_SHORTER_SIDE) and not any_kind:
        raise ModelError(
            f"The steps of {name} are not built in. Prepare the data with it, and give them as "
            ".npz files."
        )
    resize = None
    if stated.get("do_resize", True):
        resize = _size(stated["size"], is_square=kind in _SQUARE)
    crop = None
    if kind == "ConvNext" and isinstance(resize, int):
        crop = (resize, resize)
        share = stated.get("crop_pct") or 0.875
        resize = int(resize / share) if resize < _CONVNEXT_WARPS_FROM else crop
    elif stated.get("do_center_crop", "crop_size" in stated) and stated.get("crop_size"):
        size = _size(stated["crop_size"], is_square=True)
        crop = (size, size) if isinstance(size, int) else size
    normalizes = stated.get("do_normalize", True)
    return ImageSteps(
        resize,
        stated.get("resample", _FILTERS["bilinear"]),
        crop,
        stated.get("rescale_factor", 1 / 255) if stated.get("do_rescale", True) else 1.0,
        _by_channel(stated["image_mean"] if normalizes else 0.0),
        _by_channel(stated["image_std"] if normalizes else 1.0),
    )


def _size(stated: Any, *, is_square: bool) -> tuple[int, int] | int:
    if isinstance(stated, int):
        return (stated, stated) if is_square else stated
    if stated.get("shortest_edge"):
        return int(stated["shortest_edge"])
    return stated["height"], stated["width"]


def _by_channel(stated: Any) -> tuple[float, ...]:
    return tuple(stated) if isinstance(stated, list) else (stated,) * 3
