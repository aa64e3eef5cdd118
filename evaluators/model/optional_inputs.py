"""Inputs that have a default: ONNX writes one as an input and an initializer of the same name.

Rewrites, shape inference and TensorRT's parser all take an initializer for a constant. So the
default is detached while they work, and the input is then one like any other.
"""

from collections.abc import Collection, Sequence
from pathlib import Path

import onnx
import onnx_ir as ir

from routetune.evaluators.model import defaults
from routetune.evaluators.model.specs import TensorSpec

_FIRST_IR_VERSION = 4  # Before it, every weight had to be listed as an input.
_LARGEST_DEFAULT_BYTES = 16 << 20  # A default is stored with the sweep, and in its bundle.
# For each operator, the inputs at which it reads a layer's weights.
_WEIGHT_SLOTS = {
    **dict.fromkeys(("Conv", "ConvTranspose", "ConvInteger", "Gemm", "MatMulInteger"), (1,)),
    **dict.fromkeys(("Gather", "Transpose", "DequantizeLinear"), (0,)),
    **dict.fromkeys(("LSTM", "GRU", "RNN"), (1, 2)),
    **dict.fromkeys(("QLinearConv", "QLinearMatMul"), (3,)),
    "MatMul": (0, 1),
}


def find(model: ir.Model) -> list[ir.Value]:
    """Return the optional inputs. Weights that an exporter listed as inputs are not among them."""
    listed = _inputs_with_initializers(model)
    if model.ir_version < _FIRST_IR_VERSION:
        return []
    lists_most = 2 * len(listed) > len(model.graph.initializers)
    if lists_most and any(map(_is_layer_weight, listed)):
        return []
    return [value for value in listed if _can_be_stored(value.const_value)]


def listed_weights(model: ir.Model) -> list[str]:
    """Name the inputs that a caller could override, but that are tuned as constants."""
    if model.ir_version < _FIRST_IR_VERSION:
        return []
    optional = set(find(model))
    return [str(value.name) for value in _inputs_with_initializers(model) if value not in optional]


def detach_defaults(model: ir.Model, specs: Sequence[TensorSpec]) -> None:
    """Make each optional input among `specs` a required one."""
    for spec in specs:
        if spec.default is not None:
            value = model.graph.initializers.pop(spec.name)
            value.const_value = None
            # onnx-ir may have taken the default's shape for the input's own.
            value.shape = None if spec.dims is None else ir.Shape(spec.dims)


def attach_defaults(model: ir.Model, specs: Sequence[TensorSpec]) -> None:
    """Undo `detach_defaults`, once the last rewrite is done."""
    arrays = defaults.of(specs)
    for value in model.graph.inputs:
        if value.name in arrays:
            value.const_value = ir.Tensor(arrays[value.name], name=value.name)
            model.graph.register_initializer(value)


def without_defaults(path: Path, names: Collection[str]) -> bytes:
    """Return a model file's content with these inputs required. Weight files are not read."""
    proto = onnx.load(path, format="protobuf", load_external_data=False)
    initializers = proto.graph.initializer
    for index in reversed(range(len(initializers))):
        if initializers[index].name in names:
            del initializers[index]
    data: bytes = proto.SerializeToString()
    return data


def _inputs_with_initializers(model: ir.Model) -> list[ir.Value]:
    return [value for value in model.graph.inputs if value.name in model.graph.initializers]


def _is_layer_weight(value: ir.Value) -> bool:
    is_matrix = value.const_value is not None and len(value.const_value.shape) >= 2
    return is_matrix and any(
        slot in _WEIGHT_SLOTS.get(node.op_type, ()) for node, slot in value.uses()
    )


def _can_be_stored(tensor: ir.TensorProtocol | None) -> bool:
    if tensor is None or not is_plain(tensor.dtype):
        return False
    return tensor.nbytes <= _LARGEST_DEFAULT_BYTES


def is_plain(dtype: ir.DataType) -> bool:
    """Whether NumPy itself has this type of number."""
    if dtype == ir.DataType.UNDEFINED:
        return False
    return dtype.numpy().kind in "fiub" and dtype.numpy().isbuiltin == 1
