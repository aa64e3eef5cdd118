"""Loads and saves ONNX files, naming the usual ways in which they are broken."""

from collections.abc import Iterator
from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from routetune.evaluators.errors import ModelError, first_line
from routetune.evaluators.model.specs import LARGEST_SINGLE_FILE_BYTES

_LFS_POINTER = b"version https://git-lfs"


def load(path: Path) -> ir.Model:
    """Read the graph. Weights in other files are checked, and read only when used."""
    _check_file(path, "The model")
    try:
        proto = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        proto = onnx.ModelProto()
    if not proto.graph.output or not proto.opset_import:
        raise ModelError(
            f"{path} is cut off, or is not an ONNX model. Download or export it again."
        )
    try:
        model = ir.from_proto(proto)
    except (ir.serde.SerdeError, ValueError) as error:
        cause = first_line(error.__cause__ or error)
        raise ModelError(f"{path} is not valid ONNX: {cause}. Export it again.") from None
    for name, size in _weight_extents(model, path.parent).items():
        weights = path.parent / name
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise ModelError(
                f"{path} looks for weights outside its folder, at {name}. Export it again with "
                "its weight files beside it."
            )
        _check_file(weights, "The model's weight file")
        if weights.stat().st_size < size:
            raise ModelError(f"The weight file {weights} is cut off. Download or export it again.")
    return model


def weight_files(model: ir.Model) -> list[str]:
    return sorted({str(t.location) for t in _tensors(model) if isinstance(t, ir.ExternalTensor)})


def weight_bytes(model: ir.Model) -> int:
    return sum(tensor.nbytes for tensor in _tensors(model))


def save(model: ir.Model, path: Path) -> None:
    """Write one file or, for a model too large for that, `weights_path(path)` as well."""
    if weight_bytes(model) > LARGEST_SINGLE_FILE_BYTES:
        ir.save(model, path, format="protobuf", external_data=weights_path(path).name)
    else:
        path.write_bytes(serialize(model))


def weights_path(path: Path) -> Path:
    return path.with_name(path.name + ".data")


def serialize(model: ir.Model) -> bytes:
    """One self-contained message, for a model within `LARGEST_SINGLE_FILE_BYTES`."""
    for graph in model.graphs():
        for value in graph.initializers.values():
            if isinstance(value.const_value, ir.ExternalTensor):
                value.const_value = ir.Tensor(value.const_value.numpy(), value.dtype)
        for node in graph:
            for name, attribute in list(node.attributes.items()):
                if isinstance(attribute.value, ir.ExternalTensor):
                    node.attributes[name] = ir.AttrTensor(name, ir.tensor(attribute.value.numpy()))
    data: bytes = ir.to_proto(model).SerializeToString(deterministic=True)
    return data


def _check_file(path: Path, what: str) -> None:
    try:
        with path.open("rb") as file:
            head = file.read(len(_LFS_POINTER))
    except FileNotFoundError:
        raise ModelError(
            f"{what} {path} does not exist. Check the path, or copy it there."
        ) from None
    except OSError as error:
        raise ModelError(f"{what} {path} cannot be read: {error.strerror}.") from None
    if not head:
        raise ModelError(f"{what} {path} is empty. Download or export it again.")
    if head == _LFS_POINTER:
        raise ModelError(f"{what} {path} is a Git LFS pointer. Fetch the file with `git lfs pull`.")


def _tensors(model: ir.Model) -> Iterator[ir.TensorProtocol]:
    for graph in model.graphs():
        yield from (v.const_value for v in graph.initializers.values() if v.const_value is not None)
        for node in graph:
            attributes = node.attributes.values()
            yield from (a.value for a in attributes if a.type == ir.AttributeType.TENSOR)


def _weight_extents(model: ir.Model, folder: Path) -> dict[str, int]:
    """Point external tensors at their folder, and return how long each file must be."""
    extents: dict[str, int] = {}
    for tensor in _tensors(model):
        if isinstance(tensor, ir.ExternalTensor):
            tensor.base_dir = folder
            name = str(tensor.location)
            extents[name] = max(extents.get(name, 0), (tensor.offset or 0) + tensor.nbytes)
    return extents
