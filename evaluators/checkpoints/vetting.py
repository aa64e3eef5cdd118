"""Refuses a checkpoint from its configuration alone, so that its weights need not be fetched."""

import tempfile
from pathlib import Path

from routetune.evaluators.checkpoints.contents import MODEL, Checkpoint
from routetune.evaluators.data.raw import configuration, image_batching
from routetune.evaluators.errors import ModelError, first_line
from routetune.evaluators.model import chat, companions
from routetune.evaluators.tasks.rerank.task import activation_of


def require_exportable(checkpoint: Checkpoint, *, for_raw_data: bool, task: str | None) -> None:
    """Raise the ModelError that its export or its sweep would, as far as its settings tell.

    Its processor is exported as it will be later. Only raw data need that to succeed.
    """
    with tempfile.TemporaryDirectory() as scratch:
        target = Path(scratch)
        try:
            lacks = _save_processor(checkpoint, target)
            if for_raw_data:
                _require_processor(checkpoint.path, target, lacks, task)
        except ModelError as error:
            raise ModelError(str(error).replace(scratch, str(checkpoint.path))) from None
        except Exception as error:  # Each library has errors of its own.
            if isinstance(error, OSError) and error.errno:
                raise
            raise ModelError(
                f"The settings in {checkpoint.path} cannot be loaded: "
                f"{first_line(error).rstrip('.')}. Export the model to ONNX yourself."
            ) from None


def _save_processor(checkpoint: Checkpoint, target: Path) -> list[str]:
    """Return why it cannot run without its library, if it cannot."""
    folder = checkpoint.path
    if checkpoint.library == "timm":
        return _of_timm(folder, target)
    from routetune.evaluators.checkpoints import images, loading, speech, text

    if checkpoint.library == "sentence_transformers":
        loading.configuration_of(folder)
        first, *_ = companions.document(folder / "modules.json")
        return text.save_processor(text.own_tokenizer(folder / first["path"]), folder, target)
    own, kind = loading.recognise(folder)
    in_parts = kind is loading.Kind.ENCODER_DECODER
    if kind is loading.Kind.IMAGE:
        is_described = (folder / configuration.IMAGE_CONFIGURATION).is_file()
        return images.OwnProcessor(folder).save(target) if is_described else []
    if own.main_input_name != "input_ids":
        return speech.OwnExtractor(folder, own.main_input_name).save(target, in_parts=in_parts)
    lacks = text.save_processor(text.own_tokenizer(folder), folder, target, in_parts=in_parts)
    if kind is loading.Kind.CAUSAL:
        chat.read(target / MODEL)  # It refuses a template that cannot be used.
    return lacks


def _of_timm(folder: Path, target: Path) -> list[str]:
    import timm

    from routetune.evaluators.checkpoints import images

    stated = companions.document(folder / "config.json")
    if not timm.is_model(stated["architecture"]):
        raise ModelError(
            f"timm {timm.__version__} knows no model '{stated['architecture']}'. Upgrade it, or "
            "export the model to ONNX yourself."
        )
    steps = timm.data.resolve_data_config(pretrained_cfg=stated["pretrained_cfg"])
    return images.save_transform(timm.data.create_transform(**steps), folder, target)


def _require_processor(folder: Path, target: Path, lacks: list[str], task: str | None) -> None:
    if lacks:
        raise ModelError(lacks[0])
    processor = configuration.read(target)
    if processor is None:
        raise ModelError(
            f"Raw data need the model's processor, and {folder} has none. Name one with "
            "--processor, or give .npz files."
        )
    if processor.image:
        image_batching.require_bounded(processor.image)
    if task in (None, "rerank"):
        activation_of(processor)
