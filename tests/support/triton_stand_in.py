"""Takes the place of Triton's ONNX Runtime back end, which only NVIDIA's container holds.

The real server runs this file. It refuses a config on the grounds on which that back end does.
"""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import triton_python_backend_utils as triton

LEVELS = {0: "ORT_ENABLE_ALL", 2: "ORT_DISABLE_ALL"}


def check(tensor, declared, is_batched, is_exact):
    own = [dim if isinstance(dim, int) else -1 for dim in declared.shape]
    dims = tensor["reshape"].get("shape", []) if tensor.get("reshape") else tensor["dims"]
    if not own:
        assert set(dims) <= {1}, f"{tensor['name']} is a scalar, not {dims}"
        return
    dims = [-1] * is_batched + dims
    fits = len(own) == len(dims) and (own[0] == -1 or not is_batched)
    fits = fits and all(
        a == b or (a == -1 and not is_exact) for a, b in zip(own, dims, strict=True)
    )
    assert fits, f"{tensor['name']} is {own}, not {dims}"


class TritonPythonModel:
    def initialize(self, arguments):
        config = json.loads(arguments["model_config"])
        options = onnxruntime.SessionOptions()
        level = LEVELS[config["optimization"]["graph"]["level"]]
        options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
        path = Path(arguments["model_repository"], arguments["model_version"], "model.onnx")
        session = self.session = onnxruntime.InferenceSession(
            path, options, ["CPUExecutionProvider"]
        )
        inputs = (*session.get_inputs(), *session.get_overridable_initializers())
        declared = {each.name: each for each in (*inputs, *session.get_outputs())}
        is_batched = config["max_batch_size"] > 0
        required = [each for each in config["input"] if not each["optional"]]
        assert len(required) == len(session.get_inputs()), "an input is missing"
        assert required == config["input"] or not is_batched, "optional inputs are not batched"
        for role in ("input", "output"):
            for tensor in config[role]:
                check(tensor, declared[tensor["name"]], is_batched, is_exact=role == "output")

    def execute(self, requests):
        return [self.answer(request) for request in requests]

    def answer(self, request):
        """The server's stub predates NumPy 2, so arrays cross by DLPack."""
        inputs = {each.name(): np.from_dlpack(each) for each in request.inputs()}
        names = [each.name for each in self.session.get_outputs()]
        outputs = zip(names, self.session.run(None, inputs), strict=True)
        return triton.InferenceResponse(
            [triton.Tensor.from_dlpack(name, np.atleast_1d(value)) for name, value in outputs]
        )
