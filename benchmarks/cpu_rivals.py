"""What ONNX Runtime's own tools and OpenVINO make of a model, each through its public API.

A family is a list of files that differ only in how they round, and so run equally fast.
"""

import onnx
import onnxruntime as ort
from onnxruntime import quantization
from onnxruntime.transformers import optimizer

# Without `reduce_range`, sums can overflow on a processor that lacks VNNI.
DYNAMIC_SETTINGS = (
    {},
    {"per_channel": True},
    {"per_channel": True, "reduce_range": True, "op_types_to_quantize": ["MatMul", "Attention"]},
)
# How many of the first convolutions stay in fp32: none, then one more stage of ResNet-50 each.
CONVOLUTIONS_LEFT = (0, 11, 24)


def opened(path):
    """A function from inputs to the first output, with the runtime's own defaults."""
    if path.suffix == ".xml":
        import openvino

        compiled = openvino.compile_model(path, "CPU", {"PERFORMANCE_HINT": "LATENCY"})
        names = [each.any_name for each in compiled.inputs]
        return lambda inputs: compiled({name: inputs[name] for name in names})[0]
    session = ort.InferenceSession(path, providers=["CPUExecutionProvider"])
    names = [each.name for each in session.get_inputs()]  # The optimizer drops unused ones.
    return lambda inputs: session.run(None, {name: inputs[name] for name in names})[0]


def for_text(source, label, folder):
    """The transformers optimizer and `quantize_dynamic`, alone and together."""
    fused = folder / f"{label}-optimizer.onnx"
    if not fused.exists():
        optimizer.optimize_model(str(source), "bert").save_model_to_file(str(fused))
    return {
        f"Optimizer, {label}": [fused],
        f"`quantize_dynamic`, {label}": _dynamic(source, folder / f"{label}-dynamic"),
        f"Both, {label}": _dynamic(fused, folder / f"{label}-both"),
    }


def _dynamic(source, stem):
    paths = [stem.with_name(f"{stem.name}-{n}.onnx") for n in range(len(DYNAMIC_SETTINGS))]
    for path, settings in zip(paths, DYNAMIC_SETTINGS, strict=True):
        if not path.exists():
            model = onnx.load(source)
            del model.graph.value_info[:]  # It transposes weights, and then trips on their shapes.
            extra = {"DefaultTensorType": onnx.TensorProto.FLOAT}
            quantization.quantize_dynamic(model, path, extra_options=extra, **settings)
    return paths


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, batches):
        self._batches = iter(batches)

    def get_next(self):
        return next(self._batches, None)


def for_images(source, batches, folder):
    """`quantize_static`, with more and more of the model left out."""
    names = [node.name for node in onnx.load(source).graph.node]
    kinds = [node.op_type for node in onnx.load(source).graph.node]
    convolutions = [place for place, kind in enumerate(kinds) if kind == "Conv"]
    families = {}
    for left in CONVOLUTIONS_LEFT:
        paths = {True: folder / f"static-{left}.onnx", False: folder / f"static-{left}-full.onnx"}
        for reduce_range, path in paths.items():
            if not path.exists():
                quantization.quantize_static(
                    source,
                    path,
                    _Reader(batches),
                    per_channel=True,
                    reduce_range=reduce_range,
                    activation_type=quantization.QuantType.QUInt8,
                    nodes_to_exclude=names[: convolutions[left]],
                )
        families[f"`quantize_static`, {left} convolutions left out"] = list(paths.values())
    return families


def for_openvino(source, batches, folder, *, is_transformer):
    """The model as it is, and after NNCF's post-training quantization."""
    import nncf
    import openvino

    plain, quantized = folder / "openvino.xml", folder / "openvino-int8.xml"
    if not quantized.exists():
        model = openvino.convert_model(source)
        openvino.save_model(model, plain, compress_to_fp16=False)
        kind = nncf.ModelType.TRANSFORMER if is_transformer else None
        model = nncf.quantize(
            model, nncf.Dataset(batches), model_type=kind, subset_size=len(batches)
        )
        openvino.save_model(model, quantized, compress_to_fp16=False)
    return {"OpenVINO fp32": [plain], "OpenVINO int8 (NNCF)": [quantized]}
