"""Launches cuDNN's convolutions."""

from routetune.evaluators.kernels.base import Call, Device, Launch, Place
from routetune.evaluators.kernels.views import View

_MOST_PLANS = 8


class Convolution(Call, frozen=True, kw_only=True):
    """activation(convolution + residual + bias), in two or three dimensions.

    Each tensor has ONNX's order of axes, whatever their order in memory. The groups follow from
    the weight's shape.
    """

    x: View
    weight: View
    is_transposed: bool
    padding: tuple[int, ...]
    padding_after: tuple[int, ...] | None = None
    """Where that differs."""
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    bias: View | None = None
    residual: View | None = None
    activation: str = "none"
    out: View
    scratch: View

    def prepare(self, device: Device, place: Place) -> Launch:
        from routetune.evaluators.kernels.cudnn_graph import Graph

        geometry = {"stride": self.stride, "dilation": self.dilation}
        if self.padding_after is None:
            geometry["padding"] = self.padding
        else:
            geometry |= {"pre_padding": self.padding, "post_padding": self.padding_after}
        operation, inputs = "conv_fprop", {"image": self.x, "weight": self.weight}
        if self.is_transposed:  # That is the gradient of a plain one.
            operation, inputs = "conv_dgrad", {"loss": self.x, "filter": self.weight}
        then: list[tuple[str, View | None]] = [("add", v) for v in (self.residual, self.bias) if v]
        then += [] if self.activation == "none" else [(self.activation, None)]
        graph = Graph(operation, inputs, geometry, self.out, self.scratch, then=then)
        return graph.prepare(device, place, most_plans=_MOST_PLANS)
