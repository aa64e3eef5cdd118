"""Gives the expected outputs for a sample, or says why it cannot."""

import re
from collections.abc import Callable
from functools import cached_property

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from routetune.configs.errors import about
from routetune.configs.settings import Settings
from routetune.evaluators.data.samples import formats
from routetune.evaluators.data.samples.layout import Wanted
from routetune.evaluators.data.samples.reading import RawSample
from routetune.evaluators.errors import ModelError, first_line
from routetune.evaluators.model import files, normalize, optional_inputs, usercode
from routetune.evaluators.model.reference import OLDEST_OPSET, Reference
from routetune.evaluators.model.specs import UPGRADED_OPSET, ModelInfo
from routetune.evaluators.model.tensors import Tensors

# The fix for each kind of failure to load. The first that matches counts.
_ADVICE = {
    "Unsupported model IR version|under development|till opset": (
        "Export it with an older opset and IR version, or upgrade onnxruntime."
    ),
    "same node name|Duplicate definition|not a graph input|not acyclic|Type Error": (
        "Export it again; onnx.checker finds such faults."
    ),
    "": (
        "Give its custom operators with --plugin, or the expected outputs with --inputs and "
        "--reference, at the min, opt and max shapes."
    ),
}


class ReferenceRunner:
    """Computes reference outputs: by the user's function, or the model on ONNX Runtime."""

    def __init__(self, settings: Settings, info: ModelInfo) -> None:
        assert settings.model is not None
        self._model = settings.model
        self._info = info
        self._function = next((each.function for each in settings.reference), "")

    def run(self, inputs: Tensors, label: str) -> Tensors:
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
            with about("dim" if "generated sample" in label else "inputs"):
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
        advice = next(fix for kind, fix in _ADVICE.items() if re.search(kind, cause))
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


class SampleError(ModelError):
    """The model loads, but does not run on one sample."""
