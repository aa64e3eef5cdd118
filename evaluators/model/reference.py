"""Runs a model on ONNX Runtime's CPU provider, which computes in true fp32."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from pathlib import Path

import onnxruntime as ort

from routetune.evaluators.model import plugins
from routetune.evaluators.model.tensors import Tensors

OLDEST_OPSET = 7  # The first that ONNX Runtime has all the kernels for.


class Reference:
    """An ONNX Runtime session that runs a model exactly as it is written."""

    def __init__(
        self, model: Path | bytes, libraries: Sequence[str] = (), *, in_order: bool = False
    ) -> None:
        """`in_order` runs the nodes as they are listed."""
        options = ort.SessionOptions()
        if in_order:
            options.execution_order = ort.ExecutionOrder.PRIORITY_BASED
        # The optimiser is one of the things under test, so the reference does without it.
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.add_session_config_entry("session.disable_prepacking", "1")  # It copies weights.
        options.log_severity_level = 3
        plugins.add_to_onnxruntime(options, libraries)
        source = str(model) if isinstance(model, Path) else model
        self._session = ort.InferenceSession(source, options, providers=["CPUExecutionProvider"])

    def run(self, inputs: Tensors) -> Tensors:
        """Return the outputs by name."""
        names = [output.name for output in self._session.get_outputs()]
        return dict(zip(names, self._session.run(names, inputs), strict=True))

    def try_to_run(self, inputs: Tensors) -> Tensors | None:
        """The outputs, or None if the model does not take these inputs."""
        try:
            return self.run(inputs)
        except Exception:  # ONNX Runtime's errors share no base class.
            return None


def longest_run(runs: Callable[[int], bool], known: int, wanted: int) -> int:
    """The greatest length up to `wanted` at which a model runs. It does at `known`."""
    if runs(wanted):
        return wanted
    return known + bisect_left(range(known + 1, wanted), True, key=lambda each: not runs(each))
