"""Plain tensors need nothing beyond what every task has."""

from routetune.evaluators.data.raw.processor import Processor
from routetune.evaluators.model.specs import ModelInfo
from routetune.evaluators.tasks.base import Task


class Tensors(Task):
    """Its one call is `run`."""

    needs = "a model in one file, with --shapes if it is a decoder"

    @classmethod
    def recognises(cls, info: ModelInfo, processor: Processor) -> bool:
        return True

    @classmethod
    def takes(cls, info: ModelInfo, processor: Processor) -> bool:
        return info.is_one_call


TASK = Tensors
