"""Recognises a checkpoint's folder, and refuses one that could run code. Loads no library."""

import hashlib
import importlib.util
import re
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Self

from routetune.evaluators.errors import ModelError, some
from routetune.evaluators.model.companions import document, reading, refuse
from routetune.evaluators.model.fingerprint import folder_sha256

MODEL, NOTES, EXAMPLE_SHAPES = "model.onnx", "notes.txt", "example_shapes.json"
PROGRAM = ".pt2"
WEIGHTS = ("model.safetensors", "model.safetensors.index.json")
ADAPTER, ADAPTER_SETTINGS = "adapter_model.safetensors", "adapter_config.json"
PICKLES = (".bin", ".pt", ".pth", ".ckpt", ".pkl")
_DESCRIPTIONS = (".json", ".txt", ".model", ".jinja", ".spm", ".tiktoken", ".codes")
_LFS_POINTER = b"version https://git-lfs"
_REVISION = 4  # Raise it when exports change, so that cached ones are made again.


def is_part(name: str) -> bool:
    """Whether a file of a repository belongs to its checkpoint.

    sentence-transformers keeps each later step of a model in a numbered folder.
    """
    path = PurePosixPath(name)
    if len(path.parts) > 2 or (len(path.parts) == 2 and not name[0].isdigit()):
        return False
    is_weights = path.suffix == ".safetensors" and path.name.startswith(("model", "adapter_model"))
    return is_weights or (path.suffix in _DESCRIPTIONS and not path.name.startswith("."))


@dataclass(frozen=True)
class Checkpoint:
    """A folder that holds a model's weights as safetensors, and its configuration.

    It may also be the file of a program that `torch.export.save` wrote.
    """

    path: Path
    library: str
    """The one that loads it, as Python imports it."""

    @classmethod
    def at(cls, folder: Path) -> Self:
        """Recognise the folder or the program's file, or raise ModelError with the fix."""
        if folder.is_file():
            return cls(folder, "torch")
        _refuse_pointers(folder)
        model = document(folder / "config.json")
        if not isinstance(model, dict) or not model.keys() & {"model_type", "pretrained_cfg"}:
            raise ModelError(
                f"{folder} has weights, but no config.json that names the model. Save it with "
                "save_pretrained, or timm's save_for_hf."
            )
        settings = folder / "config_sentence_transformers.json"
        is_reranker = document(settings).get("model_type") == "CrossEncoder"
        if (folder / "modules.json").is_file() and not is_reranker:
            refuse(settings, document(settings), {"model_type": "SentenceTransformer"})
            _require_standard_modules(folder)
            return cls(folder, "sentence_transformers")
        if is_reranker:
            _require_own_head(folder)
        return cls(folder, "timm" if "architecture" in model else "transformers")

    def key(self) -> str:
        """A name for its export, from its content alone."""
        if self.library == "torch":
            return f"{_program_sha256(self.path)[:16]}-{_REVISION}"
        parts = {path for path in self.path.iterdir() if is_part(path.name)}
        parts |= set(self.path.glob("[0-9]*_*/config.json"))
        shards = document(self.path / WEIGHTS[1]).get("weight_map", {}).values()
        parts |= {self.path / name for name in shards}
        for module in document(self.path / "modules.json"):
            parts |= set((self.path / module["path"]).rglob("*") if module.get("path") else ())
        files = sorted(path for path in parts if path.is_file())
        return f"{folder_sha256(self.path, files)[:16]}-{_REVISION}"


def can_export(library: str = "transformers") -> bool:
    """Whether PyTorch and this library are installed."""
    return all(importlib.util.find_spec(name) for name in ("torch", library))


def notes_of(export: Path) -> list[str]:
    """What the user should know of the export in this folder."""
    try:
        return (export / NOTES).read_text("utf-8").splitlines()
    except OSError as error:
        raise ModelError(
            f"The export in {export} is damaged: {error.strerror}. Remove that folder."
        ) from None


def _program_sha256(path: Path) -> str:
    """A hash of a program's parts, less the random id of each save. Pickled ones are refused."""
    digest = hashlib.sha256()
    try:
        with zipfile.ZipFile(path) as archive:
            for name in sorted(archive.namelist()):
                if name.endswith("serialization_id"):
                    continue
                content = archive.read(name)
                if name.endswith("_config.json") and re.search(rb'"use_pickle":\s*true', content):
                    raise ModelError(
                        f"{path} holds pickled objects, which can run code and are not loaded. "
                        "Export the model with plain tensors as its weights."
                    )
                digest.update(name.partition("/")[2].encode() + hashlib.sha256(content).digest())
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ModelError(
            f"{path} is cut off, or is no program ({error}). Write it with torch.export.save."
        ) from None
    return digest.hexdigest()


def _refuse_pointers(folder: Path) -> None:
    for path in sorted(folder.glob("model*.safetensors")):
        with path.open("rb") as file:
            if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise ModelError(f"{path} is a Git LFS pointer. Fetch it with `git lfs pull`.")


def pickled(where: object, names: list[str]) -> ModelError:
    """The error for weights that only unpickling could read."""
    return ModelError(
        f"{where} has its weights as a pickle ({some(names)}), which can run code and is not "
        "loaded. If you trust it, load it yourself, and save it as safetensors."
    )


def _require_standard_modules(folder: Path) -> None:
    """sentence-transformers imports whatever class or activation these files name."""
    modules = document(folder / "modules.json")
    if not isinstance(modules, list) or not all(isinstance(each, dict) for each in modules):
        raise ModelError(f"{folder / 'modules.json'} lists no modules. Save the model again.")
    for module in modules:
        kind, part = str(module.get("type")), folder / str(module.get("path", ""))
        stated = document(part / "config.json")
        activation = str(stated.get("activation_function")) if part != folder else "None"
        is_standard = activation == "None" or activation.startswith("torch.nn.modules.")
        if not kind.startswith("sentence_transformers.") or not is_standard:
            raise needs_own_code(folder)
        has_safetensors = any((part / name).is_file() for name in WEIGHTS)
        if (part / "pytorch_model.bin").is_file() and not has_safetensors:
            raise pickled(part, ["pytorch_model.bin"])


def _require_own_head(folder: Path) -> None:
    """A cross-encoder may also make its score in later modules, which the export would lack."""
    with reading(folder):
        kinds = [each["type"].rpartition(".")[2] for each in document(folder / "modules.json")]
    if later := [kind for kind in kinds if kind != "Transformer"]:
        raise ModelError(
            f"The cross-encoder in {folder} makes its score with {some(later)}, and only one with "
            "a classification head is exported. Export it to ONNX yourself, and sweep that file."
        )


def needs_own_code(folder: Path) -> ModelError:
    """The error for a model that no installed library defines."""
    return ModelError(
        f"The model in {folder} needs code of its own, which is never run. Export it to ONNX "
        "yourself, and sweep that file."
    )
