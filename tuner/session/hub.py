"""Takes a model from the Hugging Face hub."""

import os
import re
from dataclasses import replace
from pathlib import Path, PurePosixPath

from routetune.configs.errors import ConfigError, suggest
from routetune.configs.settings import Settings
from routetune.evaluators.errors import first_line

_USUAL = ("model.onnx", "decoder_model_merged.onnx")
_DESCRIPTIONS = ("config.json", "generation_config.json", "tokenizer.json")
_PART = r"\w[\w.+-]*"


def fetched(settings: Settings) -> Settings:
    """Return the settings with the model's path on this machine."""
    if settings.hub is None or settings.model is not None:
        return settings
    named = re.fullmatch(rf"({_PART}/{_PART})(?:/((?:{_PART}/)*{_PART}))?", settings.hub)
    if named is None:
        raise ConfigError(f"'hf:{settings.hub}' names no model. Write hf:OWNER/NAME[/file.onnx].")
    try:
        import huggingface_hub as hub
    except ImportError:
        raise ConfigError(
            "The hub needs huggingface_hub. In routetune's folder, run pip install '.[hub]'."
        ) from None
    repository, wanted = named.groups()
    # Plain files: runtimes refuse weights that are reached by links, as in the hub's own cache.
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "routetune/hub")
    folder = cache / repository
    try:
        listed = hub.list_repo_files(repository)
        chosen = _choose(repository, wanted, listed)
        with_weights = [name for name in listed if name.startswith(chosen)]
        for name in (*with_weights, *(name for name in _DESCRIPTIONS if name in listed)):
            hub.hf_hub_download(repository, name, local_dir=folder)
    except ConfigError:
        raise
    except Exception as error:  # Its errors come from whichever HTTP library it uses.
        cause = first_line(error)
        raise ConfigError(
            f"{repository} could not be fetched from the hub: {cause} Check its name, the network "
            f"and HF_TOKEN. Earlier downloads are in {cache}."
        ) from None
    return replace(settings, model=folder / chosen)


def _choose(repository: str, wanted: str | None, listed: list[str]) -> str:
    models = [name for name in listed if name.endswith(".onnx")]
    if not models:
        raise ConfigError(f"{repository} has no ONNX file. Export one, for example with Optimum.")
    names = [wanted] if wanted else _USUAL
    for name in names:
        if name in models:
            return name
        in_a_folder = [each for each in models if PurePosixPath(each).name == name]
        if len(in_a_folder) == 1:
            return in_a_folder[0]
    if len(models) == 1 and not wanted:
        return models[0]
    raise ConfigError(
        f"Name one of the ONNX files of {repository}, as in hf:{repository}/{models[0]}."
        f"{suggest(wanted or '', models)} It has {', '.join(models[:20])}."
    )
