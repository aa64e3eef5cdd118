"""Reads tensors in the forms that users keep them. Nothing is unpickled."""

import base64
import io
import itertools
import json
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from routetune.configs.sources import Source
from routetune.evaluators import usercode
from routetune.evaluators.errors import ModelError, first_line
from routetune.evaluators.model.fingerprint import RAW_SUFFIXES, sample_files
from routetune.evaluators.model.tensors import Array, Stored

_MOST_YIELDED = 1000
_UNREADABLE = (OSError, ValueError, TypeError, LookupError, EOFError, RecursionError)
_DAMAGED = (zipfile.BadZipFile, zlib.error, DecodeError, onnx.checker.ValidationError)


def read(source: Source, names: Sequence[str], role: str) -> Iterator[tuple[str, Stored]]:
    """Yield each sample, with where it came from. `role` is "input" or "output"."""
    if source.function:
        yield from _yielded(source.function, names)
    elif source.files:
        files = {name: Path(file) for name, file in source.files.items()}
        yield ", ".join(source.files.values()), {n: _tensor(file) for n, file in files.items()}
    else:
        for _, files_together in itertools.groupby(
            sample_files(Path(source.path)), lambda f: f.parent
        ):
            yield from _folder(list(files_together), names, role)


def as_tensors(sample: object, names: Sequence[str], function: str) -> Stored:
    """What a user's function gave: a mapping by name or, for one tensor, that tensor."""
    if not isinstance(sample, Mapping) and (len(names) > 1 or not hasattr(sample, "__array__")):
        raise ModelError(
            f"{function} gave a {type(sample).__name__}. Give a dict of NumPy arrays by name."
        )
    named = sample if isinstance(sample, Mapping) else {names[0]: sample}
    return {str(name): np.asarray(value).copy() for name, value in named.items()}


def _yielded(function: str, names: Sequence[str]) -> list[tuple[str, Stored]]:
    with usercode.blamed(function):
        result = usercode.load(function)()
        is_one = isinstance(result, Mapping) or hasattr(result, "__array__")
        given = itertools.islice([result] if is_one else result, _MOST_YIELDED + 1)
        samples = [as_tensors(sample, names, function) for sample in given]
    if not 0 < len(samples) <= _MOST_YIELDED:
        raise ModelError(f"{function} must give from 1 to {_MOST_YIELDED} samples.")
    return [(f"sample {number} of {function}", each) for number, each in enumerate(samples, 1)]


def _folder(files: list[Path], names: Sequence[str], role: str) -> Iterator[tuple[str, Stored]]:
    whole = [file for file in files if file.suffix.lower() == ".npz"]
    whole = whole or [f for f in files if f.suffix.lower() == ".json" and _is_alone(f, files)]
    for file in whole:
        samples = _samples_in(file)
        for number, sample in enumerate(samples, 1):
            yield (f"sample {number} of {file}" if len(samples) > 1 else str(file)), sample
    files = [] if whole else [file for file in files if file.suffix.lower() != ".json"]
    numbered = [file for file in files if re.fullmatch(r"(input|output)_\d+\.pb", file.name)]
    by_name = {name: file for file in files if (name := _name_of(file, names))}
    if numbered:  # ONNX's test_data_set_N
        own = [file for file in numbered if file.name.startswith(role)]
        by_name = {_pb_name(file, names): file for file in own}
    elif len(names) == 1 and not by_name:
        yield from ((str(file), {names[0]: _tensor(file)}) for file in files)
        return
    if files:
        where = files[0].parent if len(files) > 1 else files[0]
        yield str(where), {name: _tensor(file) for name, file in by_name.items()}


def _is_alone(file: Path, files: list[Path]) -> bool:
    """Beside tensors' own files, JSON is only a description of them."""
    return all(other.suffix.lower() == file.suffix.lower() for other in files)


def _name_of(file: Path, names: Sequence[str]) -> str | None:
    """A name that a file system cannot hold is written with underscores."""
    alike = [name for name in names if re.sub(r"\W", "_", name) == re.sub(r"\W", "_", file.stem)]
    return file.stem if file.stem in names else alike[0] if len(alike) == 1 else None


def _pb_name(file: Path, names: Sequence[str]) -> str:
    index = int(file.stem.partition("_")[2])
    try:
        stored = str(onnx.load_tensor(file, "protobuf").name)
    except (*_UNREADABLE, *_DAMAGED):
        stored = ""  # Reading its values will say why.
    return stored if stored in names or index >= len(names) else names[index]


def _samples_in(file: Path) -> list[Stored]:
    is_json = file.suffix.lower() == ".json"
    try:
        if is_json:
            return _polygraphy(json.loads(file.read_bytes()))
        with zipfile.ZipFile(file) as archive:
            members = {name.removesuffix(".npy"): archive.open(name) for name in archive.namelist()}
            return [{name: np.lib.format.read_array(member) for name, member in members.items()}]
    except (*_UNREADABLE, *_DAMAGED, AttributeError) as error:
        form, advice = (
            ("Polygraphy file", "Save it with `polygraphy run --save-inputs` or --save-outputs")
            if is_json
            else (".npz of plain arrays", "Save it with numpy.savez, keyed by tensor name")
        )
        raise ModelError(
            f"{file} is not a readable {form} ({first_line(error)}). {advice}."
        ) from None


def _polygraphy(document: Any) -> list[Stored]:
    """A list of feeds, or the RunResults of which the first runner's are taken."""
    if isinstance(document, dict) and "lst" in document:
        document = [iteration["outputs"] for iteration in document["lst"][0][1]]
    if not document:
        raise ValueError("it holds no samples")

    def array(entry: Any) -> Array:
        content = base64.b64decode(entry.get("values", entry)["array"], validate=True)
        return np.lib.format.read_array(io.BytesIO(content))

    feeds = [document] if isinstance(document, dict) else document
    return [{name: array(entry) for name, entry in feed.items()} for feed in feeds]


def _tensor(file: Path) -> Array | bytes:
    suffix = file.suffix.lower()
    try:
        content = file.read_bytes()
        if suffix == ".pb":
            return onnx.numpy_helper.to_array(
                onnx.load_tensor_from_string(content), str(file.parent)
            )
        if suffix == ".npy" or content.startswith(b"\x93NUMPY"):
            return np.lib.format.read_array(io.BytesIO(content))
        if suffix not in RAW_SUFFIXES and suffix:
            raise ValueError(f"{suffix} is not a known form")
        return content
    except (*_UNREADABLE, *_DAMAGED) as error:
        raise ModelError(
            f"{file} is not a readable tensor of plain numbers ({first_line(error)}). Give an "
            ".npz, .npy, .pb, Polygraphy .json or raw .bin file."
        ) from None
