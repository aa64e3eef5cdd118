"""Plain tensors need nothing beyond what every task has."""

from routetune.evaluators.data.raw.processor import Processor
from routetune.evaluators.model.specs import ModelInfo
from routetune.evaluators.tasks.base import Task


class Tensors(Task):
    """Its one call is `run`."""

    @classmethod
    def recognises(cls, info: ModelInfo, processor: Processor) -> bool:
        return True


TASK = Tensors
