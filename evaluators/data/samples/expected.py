"""Gives the expected outputs for a sample, or says why it cannot."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from onnxruntime.capi import onnxruntime_pybind11_state as runtime

from routetune.configs.errors import about
from routetune.configs.settings import Settings
from routetune.evaluators.data.samples import formats
from routetune.evaluators.data.samples.layout import Wanted
from routetune.evaluators.data.samples.reading import RawSample
from routetune.evaluators.errors import ModelError, first_line
from routetune.evaluators.model import files, normalize, optional_inputs, protos, usercode
from routetune.evaluators.model.reference import OLDEST_OPSET, Reference
from routetune.evaluators.model.specs import UPGRADED_OPSET, ModelInfo
from routetune.evaluators.model.tensors import Tensors

_EXPECTED_OUTPUTS = (
    "give the expected outputs with --inputs and --reference, at the min, opt and max shapes."
)


class ReferenceRunner:
    """Computes reference outputs: by the user's function, or the model on ONNX Runtime."""

    def __init__(self, settings: Settings, info: ModelInfo) -> None:
        assert settings.model is not None
        self._model = settings.model
        self._info = info
        self._source = "inputs" if settings.inputs else "dim"
        self._function = next((each.function for each in settings.reference), "")

    def run(self, inputs: Tensors, label: str, *, is_generated: bool = False) -> Tensors:
        """The outputs for one sample. `label` names it in a message."""
        if self._function:
            only_name = Wanted(self._info.outputs, "output").only_name
            with usercode.blamed(self._function):
                result = usercode.load(self._function)({n: v.copy() for n, v in inputs.items()})
                outputs = formats.as_tensors(result, only_name, self._function)
            return RawSample(self._function, outputs).checked(self._info.outputs, "output")
        run = self._runner
        try:
            return run(inputs)
        except Exception as error:  # ONNX Runtime's errors share no base class.
            with about("dim" if is_generated else self._source):
                raise SampleError(
                    f"The model does not run on {label}: {first_line(error).rstrip('. ')}. "
                    "Check the shapes, or give valid samples with --inputs."
                ) from None

    @cached_property
    def _runner(self) -> Callable[[Tensors], Tensors]:
        try:
            return Reference(self._model, self._info.plugins).run
        except ModelError:
            raise
        except Exception as error:
            cause = first_line(error).rstrip(". ")
        if self._info.opset < OLDEST_OPSET:
            return self._upgraded()
        advice = _advice(self._model)
        raise ModelError(
            f"ONNX Runtime cannot load {self._model} to compute the reference: {cause}. {advice}"
        )

    def _upgraded(self) -> Callable[[Tensors], Tensors]:
        """An upgraded copy, which must agree with ONNX's own evaluation of the original."""

        def refusal(cause: object) -> ModelError:
            return ModelError(
                f"{self._model} has opset {self._info.opset}, and no upgraded copy could be shown "
                f"to match it: {first_line(cause)}. Export it with a newer opset."
            )

        try:
            model = files.load(self._model)
            optional_inputs.detach_defaults(model, self._info.inputs)
            normalize.standardize(model)
            copy = Reference(files.serialize(normalize.upgrade_opset(model, UPGRADED_OPSET)))
            original = ReferenceEvaluator(onnx.load(self._model, format="protobuf"))
        except Exception as error:
            raise refusal(error) from None

        def run(inputs: Tensors) -> Tensors:
            outputs = copy.run(inputs)
            try:
                for mine, theirs in zip(outputs.values(), original.run(None, inputs), strict=True):
                    np.testing.assert_allclose(mine, np.asarray(theirs), 1e-3, 1e-5, strict=True)
            except Exception as error:
                raise refusal(error) from None
            return outputs

        return run


def _advice(path: Path) -> str:
    """The fix for a model that ONNX Runtime does not load. Its errors do not tell them apart."""
    model = onnx.load(path, format="protobuf", load_external_data=False)
    if not _has_known_versions(model):
        return "Export it with an older opset and IR version, or upgrade onnxruntime."
    known = {(each.domain, each.name) for each in runtime.get_all_operator_schema()}
    known |= {(each.domain, each.name) for each in model.functions}
    nodes = (node for graph in protos.graphs(model.graph) for node in graph.node)
    if all(
        (node.domain if node.domain != "ai.onnx" else "", node.op_type) in known for node in nodes
    ):
        return f"Export it again if onnx.checker finds a fault, or else {_EXPECTED_OUTPUTS}"
    return f"Give its custom operators with --plugin. Without them, {_EXPECTED_OUTPUTS}"


def _has_known_versions(model: onnx.ModelProto) -> bool:
    """Whether a model of no nodes loads under them."""
    value = onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1])
    empty = onnx.helper.make_model(
        onnx.helper.make_graph([], "empty", [value], [value]),
        ir_version=model.ir_version,
        opset_imports=model.opset_import,
    )
    try:
        Reference(empty.SerializeToString())
    except Exception:
        return False
    return True


class SampleError(ModelError):
    """The model loads, but does not run on one sample."""
