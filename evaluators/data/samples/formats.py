"""Reads tensors in the forms that users keep them. Nothing is unpickled."""

import base64
import io
import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from routetune.evaluators.data.samples.layout import Group, Wanted
from routetune.evaluators.errors import ModelError, first_line
from routetune.evaluators.model import usercode
from routetune.evaluators.model.fingerprint import RAW_SUFFIXES, require_regular
from routetune.evaluators.model.tensors import Array, Stored

_MOST_YIELDED = 50_000
_UNREADABLE = (OSError, ValueError, TypeError, LookupError, EOFError, RecursionError)
_DAMAGED = (zipfile.BadZipFile, zlib.error, DecodeError, onnx.checker.ValidationError)


def read_group(group: Group, names: Sequence[str]) -> Iterator[tuple[str, Stored]]:
    """Yield each sample in a group of files, with where it came from."""
    by_name = group.by_name | {_name_by_position(file, names): file for file in group.by_position}
    if by_name:
        yield str(group.origin), {name: read_tensor(file) for name, file in by_name.items()}
        return
    samples = _samples_in(group.origin)
    for number, sample in enumerate(samples, 1):
        place = f"sample {number} of " if len(samples) > 1 else ""
        yield f"{place}{group.origin}", sample


def read_yielded(function: str, wanted: Wanted) -> Iterator[tuple[str, Stored]]:
    """Yield each sample that the user's function gives, with where it came from."""
    count = 0
    with usercode.blamed(function):
        result = usercode.load(function)()
        if hasattr(result, "user_input_metadata"):
            _describe_inputs_to(result, wanted)
        is_one = isinstance(result, Mapping) or hasattr(result, "__array__")
        for count, sample in enumerate([result] if is_one else result, 1):
            if count > _MOST_YIELDED:
                break
            yield f"sample {count} of {function}", as_tensors(sample, wanted.only_name, function)
    if not 0 < count <= _MOST_YIELDED:
        raise ModelError(f"{function} must give from 1 to {_MOST_YIELDED:,} samples.")


def _describe_inputs_to(loader: Any, wanted: Wanted) -> None:
    """Polygraphy's DataLoader makes up values, and expects to be told what the model takes."""
    from polygraphy.common import TensorMetadata

    loader.input_metadata = TensorMetadata()
    for spec in wanted.specs:
        if spec.default is None:
            shape = [dim if isinstance(dim, int) else -1 for dim in spec.dims or ()]
            loader.input_metadata.add(spec.name, np.dtype(spec.dtype), shape)


def as_tensors(sample: object, only_name: str | None, function: str) -> Stored:
    """What a user's function gave: a mapping by name or, for one tensor, that tensor."""
    if only_name is not None and hasattr(sample, "__array__") and not isinstance(sample, Mapping):
        sample = {only_name: sample}
    if not isinstance(sample, Mapping):
        raise ModelError(
            f"{function} gave a {type(sample).__name__}. Give a dict of NumPy arrays by name."
        )
    return {str(name): np.asarray(value).copy() for name, value in sample.items()}


def read_tensor(file: Path) -> Array | bytes:
    """The one tensor in a file, or the bytes of a raw file."""
    require_regular(file)
    suffix = file.suffix.lower()
    try:
        content = file.read_bytes()
        if suffix == ".pb":
            tensor = onnx.load_tensor_from_string(content)
            return onnx.numpy_helper.to_array(tensor, str(file.parent))
        if suffix == ".npy" or content.startswith(b"\x93NUMPY"):
            stream = io.BytesIO(content)
            array = np.lib.format.read_array(stream)
            if stream.read(1):
                raise ValueError("more follows its first array")
            return array
        if suffix not in RAW_SUFFIXES and suffix:
            raise ValueError(f"{suffix} is not a known form")
        return content
    except (*_UNREADABLE, *_DAMAGED) as error:
        raise ModelError(
            f"{file} is not a readable tensor of plain numbers ({first_line(error)}). Give an "
            ".npz, .npy, .pb, Polygraphy .json or raw .bin file."
        ) from None


def _name_by_position(file: Path, names: Sequence[str]) -> str:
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
