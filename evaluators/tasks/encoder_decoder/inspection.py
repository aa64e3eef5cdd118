"""Describes a model in parts as a whole, from raw data to text."""

from pathlib import Path

from routetune.configs.settings import Settings
from routetune.evaluators.errors import ModelError
from routetune.evaluators.generation.encoder_decoder import LOGITS, stepping_part
from routetune.evaluators.model import files, layout, signature
from routetune.evaluators.model.specs import ModelInfo, Part
from routetune.evaluators.tasks.encoder_decoder.base import SIGNATURE


def inspect(settings: Settings) -> ModelInfo:
    """Each part's own sweep inspects it further."""
    assert settings.model is not None
    paths = layout.files_in(settings.model)
    parts, weight_files, size_bytes, opsets = {}, [], 0, []
    for name, path in paths.items():
        model = files.load(path)
        parts[name] = Part(signature.inputs(model), signature.outputs(model))
        weight_files += files.named_weight_files(path)
        size_bytes += files.weight_bytes(model)
        opsets.append(model.opset_imports[""])
    for name in parts.keys() - {layout.ENCODER}:
        _require_decoder(paths[name], parts[name], needs_cache=name == stepping_part(parts))
    return ModelInfo(
        *SIGNATURE,
        weight_files=tuple(weight_files),
        plugins=settings.plugins,
        size_bytes=size_bytes,
        opset=min(opsets),
        parts=parts,
    )


def _require_decoder(path: Path, part: Part, *, needs_cache: bool) -> None:
    lacks_cache = needs_cache and not any(spec.name.startswith("past") for spec in part.inputs)
    if lacks_cache or LOGITS not in (spec.name for spec in part.outputs):
        raise ModelError(
            f"{path} is no decoder with logits and a cache. Export the model with a task that "
            "ends in -with-past, or name one file to tune it alone."
        )
