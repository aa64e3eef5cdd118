"""Reads what Transformers' and timm's files say of a model's images."""

import math
from pathlib import Path
from typing import Any

from routetune.evaluators.data.raw.image_steps import Detector, ImageSteps
from routetune.evaluators.errors import ModelError
from routetune.evaluators.model import companions
from routetune.evaluators.model.companions import Table

_FILTERS = {"nearest": 0, "lanczos": 1, "bilinear": 2, "bicubic": 3}
_USUAL = {
    "do_resize": True,
    "size": 224,
    "resample": _FILTERS["bicubic"],
    "default_to_square": True,
    "do_center_crop": False,
    "crop_size": 224,
    "do_rescale": True,
    "rescale_factor": 1 / 255,
    "do_normalize": True,
    "image_mean": 0.5,
    "image_std": 0.5,
}
_CROPPED = {"default_to_square": False, "do_center_crop": True}
_CLIP = _CROPPED | {
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
}
_MOBILENET = _CROPPED | {"size": 256, "resample": _FILTERS["bilinear"]}
_IMAGENET = {
    "resample": _FILTERS["bilinear"],
    "image_mean": [0.485, 0.456, 0.406],
    "image_std": [0.229, 0.224, 0.225],
}
_DETR = _IMAGENET | {"size": 800, "max_size": 1333, "default_to_square": False}
# Transformers' processors that only resize, crop and normalize, with their own defaults.
KINDS: dict[str, Table] = {
    "ViT": {"resample": _FILTERS["bilinear"]},
    "DeiT": {"size": 256, "do_center_crop": True},
    "Beit": {},
    "Siglip": {"size": {"height": 224, "width": 224}, "default_to_square": False},
    "ConvNext": {"size": 384, "default_to_square": False, "crop_pct": 0.875},
    **dict.fromkeys(("Bit", "CLIP"), _CLIP),
    **dict.fromkeys(("MobileNetV1", "MobileNetV2"), _MOBILENET),
    "Segformer": _IMAGENET | {"size": 512},
    **dict.fromkeys(("Detr", "Yolos", "ConditionalDetr", "DeformableDetr"), _DETR),
    "RTDetr": _IMAGENET | {"size": 640, "do_normalize": False},
}
# What each detector's processor makes scores with.
_ACTIVATIONS = {
    **dict.fromkeys(("Detr", "Yolos"), "softmax"),
    **dict.fromkeys(("ConditionalDetr", "DeformableDetr", "RTDetr"), "sigmoid"),
}
_YOLOS_PATCH = 16
# The models whose first token stands for the image.
POOLED_BY_CLS = ("vit", "deit", "dinov2", "dinov2_with_registers", "dinov3_vit", "vit_msn")
# For a file that does not name its processor.
_KINDS_OF_MODELS = {kind.lower(): kind for kind in KINDS} | {"": "ViT", "resnet": "ConvNext"}
_REFUSED = {
    **dict.fromkeys(("do_flip_channel_order", "use_square_size"), False),
    **dict.fromkeys(("max_height", "max_width", "pad_size")),
}
# A detector's processor pads only to the largest image of a batch, and so never pads a lone one.
_FOR_DETECTORS = {"do_pad": False, "longest_edge": None, "max_size": None}
_CONVNEXT_WARPS_FROM = 384


def steps(path: Path, given: Table, model: Table, any_kind: bool) -> ImageSteps:
    """From the settings in the file at `path`, and those of the model."""
    of_model = model.get("model_type", "")
    name = given.get("image_processor_type") or given.get("feature_extractor_type")
    name = str(name or _KINDS_OF_MODELS.get(of_model, of_model))
    kind = name.partition("ImageProcessor")[0].partition("FeatureExtractor")[0]
    if kind not in KINDS and not any_kind:
        raise ModelError(
            f"The steps of {name} are not built in. Prepare the data with it, and give them as "
            ".npz files."
        )
    stated = {**_USUAL, **KINDS.get(kind, {}), **{k: v for k, v in given.items() if v is not None}}
    sizes = stated["size"] if isinstance(stated["size"], dict) else {}
    companions.refuse(
        path, stated | sizes, _REFUSED | ({} if kind in _ACTIVATIONS else _FOR_DETECTORS)
    )
    resize = _size(stated["size"], stated["default_to_square"]) if stated["do_resize"] else None
    crop = _size(stated["crop_size"], is_square=True) if stated["do_center_crop"] else None
    if kind == "ConvNext" and isinstance(resize, int):
        crop = (resize, resize)
        resize = int(resize / stated["crop_pct"]) if resize < _CONVNEXT_WARPS_FROM else crop
    return ImageSteps(
        resize,
        stated["resample"],
        (crop, crop) if isinstance(crop, int) else crop,
        stated["rescale_factor"] if stated["do_rescale"] else 1.0,
        _by_channel(stated["image_mean"] if stated["do_normalize"] else 0.0),
        _by_channel(stated["image_std"] if stated["do_normalize"] else 1.0),
        longest=sizes.get("longest_edge") or stated.get("max_size"),
        multiple=_YOLOS_PATCH if kind == "Yolos" else 1,
        pooling="cls" if of_model in POOLED_BY_CLS else "",
        detector=_detector(kind, model) if kind in _ACTIVATIONS else None,
    )


def timm_steps(stated: Table) -> ImageSteps:
    """From a model's `pretrained_cfg`."""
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


def _detector(kind: str, model: Table) -> Detector:
    """Of all pairs of a box and a class, RT-DETR keeps as many as it has queries, others 100."""
    activation = _ACTIVATIONS[kind] if model.get("use_focal_loss", True) else "softmax"
    is_capped = activation == "sigmoid" and kind != "RTDetr"
    most = 100 if is_capped else model.get("num_queries") or model.get("num_detection_tokens", 300)
    return Detector(
        "pred_boxes",
        "logits",
        activation=activation,
        has_centres=True,
        is_fractional=True,
        most=most,
    )


def _size(stated: Any, is_square: bool) -> tuple[int, int] | int:
    if isinstance(stated, int):
        return (stated, stated) if is_square else stated
    if isinstance(stated, list):
        return stated[0], stated[1]
    if stated.get("shortest_edge"):
        return int(stated["shortest_edge"])
    return stated["height"], stated["width"]


def _by_channel(stated: Any) -> tuple[float, ...]:
    return tuple(stated) if isinstance(stated, list) else (stated,) * 3
