"""Takes a model or a processor from the Hugging Face hub."""

import posixpath
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from routetune.configs.errors import ConfigError, suggest
from routetune.configs.settings import Settings
from routetune.evaluators.checkpoints import contents
from routetune.evaluators.errors import ModelError
from routetune.evaluators.model import layout
from routetune.session.repository import Repository
from routetune.workers.source_jobs import list_weight_files, run_here

_USUAL = ("model.onnx", "decoder_model_merged.onnx")
DESCRIPTIONS = (
    *("config.json", "generation_config.json", "preprocessor_config.json"),
    *("processor_config.json", "vocab.json", "genai_config.json"),
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja"),
    *("sentence_*_config.json", "config_sentence_transformers.json", "modules.json"),
    *("[0-9]_*/config.json", "[0-9]_Dense/model.safetensors"),
)
_PART = r"\w[\w.+-]*"
_ID = re.compile(rf"({_PART}/{_PART})(?:@(\w[\w.+%-]*))?(?:/((?:{_PART}/)*{_PART}))?")


def fetched(
    settings: Settings,
    *,
    prefers_checkpoint: bool = False,
    vet: Callable[[Path], object] = lambda folder: None,
) -> Settings:
    """Return the settings with the commit, and the path here of the ONNX file or the checkpoint.

    `vet` may refuse a checkpoint, whose folder then holds all but its weights.
    """
    if settings.hub is None or settings.model is not None:
        return settings
    repository, wanted = _find(settings.hub)
    if not wanted and (parts := choose_parts(repository.files, prefers_checkpoint)):
        models = [_fetch_onnx(repository, name, settings) for name in parts]
        return _pinned(settings, repository, models[0].parent, parts)
    chosen = choose(f"hf:{repository.name}", wanted, repository.files, prefers_checkpoint)
    if chosen in contents.WEIGHTS:
        _fetch_checkpoint(repository, vet)
        model = repository.folder
    else:
        model = _fetch_onnx(repository, chosen, settings)
    return _pinned(settings, repository, model, [chosen])


def _pinned(settings: Settings, repository: Repository, model: Path, names: list[str]) -> Settings:
    """An id that names no file stands for all the parts."""
    name, commit = repository.name, repository.commit
    note = f"The model is {', '.join(names)} of {name}, at commit {commit[:12]}."
    return replace(
        settings,
        model=model,
        hub=f"{name}@{commit}/{names[0]}" if len(names) == 1 else f"{name}@{commit}",
        notes=(*settings.notes, *repository.notes, note),
    )


def _fetch_checkpoint(repository: Repository, vet: Callable[[Path], object]) -> None:
    own = list(filter(contents.is_part, repository.files))
    weights = [name for name in own if name.endswith(".safetensors")]
    repository.download(name for name in own if name not in weights)
    if not all((repository.folder / name).is_file() for name in weights):
        try:
            vet(repository.folder)
        except ModelError as error:
            raise ModelError(
                f"{error} Its weights were not fetched: `hf download {repository.name} --local-dir "
                "FOLDER` makes a whole copy."
            ) from None
        repository.download(weights)


def _fetch_onnx(repository: Repository, name: str, settings: Settings) -> Path:
    beside = posixpath.dirname(name)
    above = posixpath.dirname(beside) if posixpath.basename(beside) == "onnx" else beside
    repository.download([name, *_descriptions(repository, {beside, above})])
    weights = run_here(list_weight_files(repository.folder / name), settings)
    repository.download(posixpath.normpath(posixpath.join(beside, each)) for each in weights)
    return repository.folder / name


def _descriptions(repository: Repository, folders: set[str]) -> list[str]:
    """The files in these folders that say how the model's inputs and answers are made."""
    patterns = [posixpath.join(folder, each) for folder in folders for each in DESCRIPTIONS]
    return [name for name in repository.files if any(fnmatchcase(name, p) for p in patterns)]


def fetched_processor(settings: Settings) -> tuple[Settings, Path]:
    """Return the settings with the commit of their `hf:` processor, and its folder here."""
    assert settings.processor is not None
    repository, wanted = _find(settings.processor.removeprefix("hf:"))
    if wanted:
        raise ConfigError(f"--processor takes a whole repository. Write hf:{repository.name}.")
    repository.download(_descriptions(repository, {""}))
    pinned = f"hf:{repository.name}@{repository.commit}"
    notes = (*settings.notes, *repository.notes)
    return replace(settings, processor=pinned, notes=notes), repository.folder


def choose_parts(listed: Sequence[str], prefers_checkpoint: bool) -> list[str]:
    """The files of a model in parts, if there is one and no checkpoint is to be taken instead."""
    if prefers_checkpoint and any(name in listed for name in contents.WEIGHTS):
        return []
    return list(layout.among(listed).values())


def choose(where: str, wanted: str | None, listed: Sequence[str], prefers_checkpoint: bool) -> str:
    """Of a repository's or a folder's files, the ONNX file or the checkpoint's weights to take."""
    models = [name for name in listed if name.endswith(".onnx")]
    weights = [name for name in contents.WEIGHTS if name in listed]
    if weights and (wanted in weights if wanted else prefers_checkpoint or not models):
        return weights[0]
    if not models and not weights:
        if contents.ADAPTER_SETTINGS in listed:
            raise ConfigError(
                f"{where} holds an adapter without its base model. Put {contents.ADAPTER_SETTINGS} "
                f"and {contents.ADAPTER} into a copy of that model's folder, and sweep the copy."
            )
        if pickles := [name for name in listed if name.endswith(contents.PICKLES)]:
            raise contents.pickled(where, pickles)
        raise ConfigError(
            f"{where} holds no model. Name an ONNX file, or a checkpoint with config.json and "
            "model.safetensors."
        )
    for name in [wanted] if wanted else _USUAL:
        if name in models:
            return name
        in_a_folder = [each for each in models if PurePosixPath(each).name == name]
        if len(in_a_folder) == 1:
            return in_a_folder[0]
    if len(models) == 1 and not wanted:
        return models[0]
    choices = [*models, *weights]
    raise ConfigError(
        f"Name one of the models of {where}, as in {where}/{choices[0]}."
        f"{suggest(wanted or '', choices)} It has {', '.join(choices[:20])}."
    )


def _find(written: str) -> tuple[Repository, str | None]:
    """The repository, and the file in it if one is named."""
    named = _ID.fullmatch(written)
    if named is None:
        raise ConfigError(
            f"'hf:{written}' names no model. Write hf:OWNER/NAME[@REVISION][/file.onnx]."
        )
    name, revision, wanted = named.groups()
    return Repository.find(name, unquote(revision or "main")), wanted
