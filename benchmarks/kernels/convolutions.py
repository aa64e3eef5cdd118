"""cuDNN's transposed and depthwise convolutions, against a TensorRT plan of that one layer."""

import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import onnx
import torch
from clock import STREAM, error, heading, normal, row, times_us
from cudnn_graph import REFUSALS, Graph
from onnx import helper, numpy_helper
from torch.nn import functional

from routetune.evaluators import backends


class Case(NamedTuple):
    input: tuple[int, ...]
    weight: tuple[int, ...]
    stride: int
    padding: int

    @property
    def is_transposed(self):
        return len(self.input) == 5


CASES = {
    "ConvTranspose3d 2/2, 128 to 64, 32³": Case((1, 128, 32, 32, 32), (128, 64, 2, 2, 2), 2, 0),
    "ConvTranspose3d 2/2, 64 to 32, 64³": Case((1, 64, 64, 64, 64), (64, 32, 2, 2, 2), 2, 0),
    "ConvTranspose3d 4/2, 64 to 32, 32³": Case((1, 64, 32, 32, 32), (64, 32, 4, 4, 4), 2, 1),
    "Depthwise Conv1d 31, 8 × 512 × 1,000": Case((8, 512, 1000), (512, 1, 31), 1, 15),
    "Depthwise Conv1d 7, 8 × 512 × 1,000": Case((8, 512, 1000), (512, 1, 7), 1, 3),
    "Depthwise Conv1d 4, 4 × 1,536 × 1,024": Case((4, 1536, 1024), (1536, 1, 4), 1, 3),
}


def torch_call(case, x, weight):
    if case.is_transposed:
        return functional.conv_transpose3d(x, weight, None, case.stride, case.padding)
    return functional.conv1d(x, weight, None, case.stride, case.padding, groups=len(weight))


def channels_last(tensor):
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


def cudnn_call(case, x, weight, out):
    """A transposed convolution is the gradient of a plain one. Groups follow from the weight."""
    graph = Graph()
    if case.is_transposed:
        operation, options = graph.ops.conv_dgrad, ([case.padding] * 3, [case.stride] * 3, [1] * 3)
    else:  # cuDNN has none in one dimension, so this is an image of one row.
        x, weight, out = (each.unsqueeze(2) for each in (x, weight, out))
        operation, options = graph.ops.conv_fprop, ([0, case.padding], [1, case.stride], [1, 1])
    named = dict(zip(("padding", "stride", "dilation"), options, strict=True))
    graph.output(operation(graph.input(x), graph.input(weight), **named), out)
    return graph.fastest()


def tensorrt_us(backend, case, x, weight, reference):
    """Return the plan's time and error. Its input and output have channels first."""
    axes = len(case.input) - 2
    node = helper.make_node(
        "ConvTranspose" if case.is_transposed else "Conv",
        ["x", "w"],
        ["y"],
        strides=[case.stride] * axes,
        pads=[case.padding] * 2 * axes,
        group=1 if case.is_transposed else len(weight),
    )
    ends = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT16, each.shape)]
        for name, each in (("x", x), ("y", reference))
    ]
    graph = helper.make_graph(
        [node], "g", *ends, [numpy_helper.from_array(weight.cpu().numpy(), "w")]
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        onnx.save(model, folder / "m.onnx")
        backend.build(folder / "m.onnx", {}, [], folder / "plan")
        runner = backend.open(folder / "plan", {}, folder / "cache")
        runner.bind(inputs := {"x": x.cpu().numpy()})
        output = runner.infer(inputs)["y"]
    STREAM.synchronize()
    us = 1000 * runner.time(100).median_ms
    runner.close()
    return us, error(torch.from_numpy(output).cuda(), reference)


def main():
    backend = next(b for b in backends.candidates(device="cuda:0") if not b.probe().problem)
    layouts = {"channels first": torch.Tensor.contiguous, "channels last": channels_last}
    heading("Convolution", "By", "µs", "Error")
    for name, case in CASES.items():
        torch.manual_seed(0)
        x, weight = normal(*case.input), normal(*case.weight, scale=0.1)
        reference = torch_call(case, x.float(), weight.float())
        us, loss = tensorrt_us(backend, case, x, weight, reference)
        row(name, backend.name, f"{us:.1f}", f"{loss:.4f}")
        launches = {"PyTorch": partial(torch_call, case, x, weight)}
        outputs = {"PyTorch": launches["PyTorch"]()}
        for layout, lay_out in layouts.items():
            by = f"cuDNN, {layout}"
            outputs[by] = lay_out(torch.empty_like(outputs["PyTorch"]))
            try:
                launches[by] = cudnn_call(case, lay_out(x), lay_out(weight), outputs[by])
            except REFUSALS as refusal:
                row("", by, f"refused: {refusal}", "")
        for output in list(outputs.values())[1:]:
            output.fill_(torch.nan)
        for by, us in times_us(launches).items():
            row("", by, f"{us:.1f}", f"{error(outputs[by], reference):.4f}")
