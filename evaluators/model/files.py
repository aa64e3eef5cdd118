"""Loads and saves ONNX files, naming the usual ways in which they are broken."""

from collections.abc import Iterator
from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from routetune.configs.errors import about
from routetune.evaluators.errors import MissingFile, ModelError, first_line
from routetune.evaluators.model import protos
from routetune.evaluators.model.fingerprint import file_sha256
from routetune.evaluators.model.specs import LARGEST_SINGLE_FILE_BYTES, WEIGHTS_PREFIX

DRAFT_WEIGHTS = "weights.draft"
_WEIGHT_FILES = "routetune.weight_files"
_HAD_SPARSE_WEIGHTS = "routetune.had_sparse_weights"
_PICKLES = (".pt", ".pth", ".ckpt", ".bin", ".pkl")
_LFS_POINTER = b"version https://git-lfs"


def load(path: Path) -> ir.Model:
    """Read a model. Weights in other files are checked, and read only when used."""
    proto = _read(path)
    _refuse_maps(proto)
    names = sorted(set(protos.weight_locations(proto)))
    for name in names:
        if Path(name).is_absolute() or ".." in Path(name).parts or "\0" in name:
            raise ModelError(
                f"{path} looks for weights outside its folder, at {name}. Export it again with "
                "its weight files beside it."
            )
        with about("weights"):
            _check_file(path.parent / name, "The model's weight file")
    try:
        protos.forget_map_types(proto)
        was_sparse = protos.make_dense(proto, path.parent)
        model = ir.from_proto(proto)
    except (ir.serde.SerdeError, ValueError) as error:
        cause = first_line(error.__cause__ or error)
        raise ModelError(f"{path} is not valid ONNX: {cause}. Export it again.") from None
    model.meta[_WEIGHT_FILES] = names
    model.meta[_HAD_SPARSE_WEIGHTS] = was_sparse
    with about("weights"):
        _require_whole(model, path.parent)
        _follow_links(model)
    return model


def _require_whole(model: ir.Model, folder: Path) -> None:
    for name, size in _weight_extents(model, folder).items():
        weights = folder / name
        if weights.stat().st_size < size:
            raise ModelError(f"The weight file {weights} is cut off. Download or export it again.")


def named_weight_files(path: Path) -> list[str]:
    """Name the files that a model keeps its weights in, whether or not they are there."""
    return sorted(set(protos.weight_locations(_read(path))))


def had_sparse_weights(model: ir.Model) -> bool:
    """Whether `load` wrote sparse weights out in full."""
    return bool(model.meta[_HAD_SPARSE_WEIGHTS])


def weight_files(model: ir.Model) -> list[str]:
    """Name the files, beside a loaded model, that hold its weights."""
    return list(model.meta[_WEIGHT_FILES])


def weight_bytes(model: ir.Model) -> int:
    """Return the size of all the model's stored tensors."""
    return sum(tensor.nbytes for tensor in tensors(model))


def save(model: ir.Model, path: Path) -> None:
    """Write one file or, for a model too large for that, a weights file beside it as well."""
    if weight_bytes(model) <= LARGEST_SINGLE_FILE_BYTES:
        path.write_bytes(serialize(model))
        return
    ir.save(model, path, format="protobuf", external_data=DRAFT_WEIGHTS)
    name_weights(path)


def draft_weights_bytes(path: Path) -> int:
    """Return how long the new weights file of the model at this path must be."""
    return _weight_extents(ir.load(path, "protobuf"), path.parent).get(DRAFT_WEIGHTS, 0)


def name_weights(path: Path) -> None:
    """Name a new weights file by its hash, so that it never replaces another model's."""
    draft = path.with_name(DRAFT_WEIGHTS)
    name = f"{WEIGHTS_PREFIX}{file_sha256(draft)[:16]}.bin"
    proto = onnx.load(path, format="protobuf", load_external_data=False)
    for graph in protos.graphs(proto.graph):
        for tensor in graph.initializer:
            for entry in tensor.external_data:
                if entry.key == "location":
                    entry.value = name
    path.write_bytes(proto.SerializeToString(deterministic=True))
    draft.rename(path.with_name(name))


def serialize(model: ir.Model) -> bytes:
    """Return one self-contained message, for a model within `LARGEST_SINGLE_FILE_BYTES`."""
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


def _read(path: Path) -> onnx.ModelProto:
    if path.is_dir() or path.suffix.lower() in (".safetensors", ".pt2"):
        raise ModelError(
            f"{path} is not an ONNX file. Only `tune sweep` on your own machine takes a folder or "
            "a checkpoint: give it the folder with config.json and model.safetensors."
        )
    _check_file(path, "The model")
    try:
        proto = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        proto = onnx.ModelProto()
    if not proto.graph.output and path.suffix.lower() in _PICKLES:
        raise ModelError(
            f"{path} looks like a PyTorch pickle, which can run code and is not loaded. Save the "
            "model with save_pretrained and name that folder, or export it to ONNX."
        )
    if not proto.graph.output or not proto.opset_import:
        raise ModelError(
            f"{path} is cut off, or is not an ONNX model. Download or export it again."
        )
    return proto


def _refuse_maps(proto: onnx.ModelProto) -> None:
    """Maps are valid ONNX, and what scikit-learn's converters write unless told not to."""
    zipped = {name for node in proto.graph.node if node.op_type == "ZipMap" for name in node.output}
    for value in proto.graph.output:
        if value.name in zipped:
            raise ModelError(
                f"The output '{value.name}' is a list of dictionaries, made by ZipMap, and "
                "routetune compares only tensors. Convert the model with zipmap=False (in "
                "skl2onnx, options={'zipmap': False}), which returns the same scores as a tensor."
            )
    for role, values in (("input", proto.graph.input), ("output", proto.graph.output)):
        for value in values:
            if protos.holds_a_map(value.type):
                raise ModelError(
                    f"The {role} '{value.name}' holds a map, and routetune takes only tensors. "
                    "Convert the model without its DictVectorizer, and with zipmap=False."
                )


def _follow_links(model: ir.Model) -> None:
    """onnx-ir reads no weights through a link, and the Hugging Face cache is made of them."""
    weights = [value for graph in model.graphs() for value in graph.initializers.values()]
    for value in weights:
        old = value.const_value
        if isinstance(old, ir.ExternalTensor):
            real = Path(old.path).resolve()
            place = (real.name, old.offset, old.length, old.dtype)
            value.const_value = ir.ExternalTensor(
                *place, shape=old.shape, name=str(old.name), base_dir=real.parent
            )
    one_per_file = {t.path: t for t in tensors(model) if isinstance(t, ir.ExternalTensor)}
    for tensor in one_per_file.values():
        try:
            tensor.numpy()  # It only maps the file.
        except ValueError as error:
            raise ModelError(
                f"The weight file {tensor.path} cannot be used: {first_line(error)} Put a plain "
                "copy of it beside the model."
            ) from None


def _check_file(path: Path, what: str) -> None:
    try:
        with path.open("rb") as file:
            head = file.read(len(_LFS_POINTER))
    except FileNotFoundError:
        raise MissingFile(f"{what} {path}") from None
    except OSError as error:
        raise ModelError(f"{what} {path} cannot be read: {error.strerror}.") from None
    if not head:
        raise ModelError(f"{what} {path} is empty. Download or export it again.")
    if head == _LFS_POINTER:
        raise ModelError(f"{what} {path} is a Git LFS pointer. Fetch the file with `git lfs pull`.")


def tensors(model: ir.Model) -> Iterator[ir.TensorProtocol]:
    """Yield every weight and tensor attribute, in subgraphs and functions too."""
    functions = list(model.functions.values())
    within = (graph for function in functions for graph in (function.graph, *function.subgraphs()))
    for graph in (*model.graphs(), *within):
        yield from (v.const_value for v in graph.initializers.values() if v.const_value is not None)
        for node in graph:
            attributes = node.attributes.values()
            yield from (a.value for a in attributes if a.type == ir.AttributeType.TENSOR)


def _weight_extents(model: ir.Model, folder: Path) -> dict[str, int]:
    """Point external tensors at their folder, and return how long each file must be."""
    extents: dict[str, int] = {}
    for tensor in tensors(model):
        if isinstance(tensor, ir.ExternalTensor):
            tensor.base_dir = folder
            name = str(tensor.location)
            extents[name] = max(extents.get(name, 0), (tensor.offset or 0) + tensor.nbytes)
    return extents
