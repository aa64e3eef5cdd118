"""Refuses a checkpoint from its configuration alone, so that its weights need not be fetched."""

from pathlib import Path

from routetune.evaluators.checkpoints.contents import Checkpoint
from routetune.evaluators.errors import ModelError
from routetune.evaluators.model import companions


def require_exportable(checkpoint: Checkpoint) -> None:
    """Raise the ModelError that its export would, as far as its settings tell."""
    folder = checkpoint.path
    with companions.reading(folder):
        if checkpoint.library == "timm":
            _require_in_timm(folder)
            return
        from routetune.evaluators.checkpoints import loading

        if checkpoint.library == "sentence_transformers":
            loading.configuration_of(folder)
        else:
            loading.recognise(folder)


def _require_in_timm(folder: Path) -> None:
    import timm

    name = companions.document(folder / "config.json")["architecture"]
    if not timm.is_model(name):
        raise ModelError(
            f"timm {timm.__version__} knows no model '{name}'. Upgrade it, or export the model to "
            "ONNX yourself."
        )
