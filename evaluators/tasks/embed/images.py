"""One vector for each image."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from routetune.evaluators.data.raw.processor import data_library
from routetune.evaluators.model.tensors import Array, Tensors
from routetune.evaluators.tasks.base import Question
from routetune.evaluators.tasks.embed.pooling import image_output, pooled_image
from routetune.evaluators.tasks.embed.task import Embed


class EmbedImages(Embed):
    """The model's own pooled output, or its last hidden state pooled as its library pools it."""

    def postprocess(self, inputs: Tensors, outputs: Tensors) -> Tensors:
        assert self.processor.image is not None
        how = self.processor.image.pooling if self._output == "last_hidden_state" else ""
        return {self._output: pooled_image(outputs[self._output], how)}

    def questions(self, model: Any, preprocessor: Any, items: Sequence[Any]) -> Iterator[Question]:
        def theirs(image: Any) -> Array | None:
            outputs = model(preprocessor.batch(image))
            pooled = outputs.get("pooler_output") if isinstance(outputs, Mapping) else outputs
            return None if pooled is None else np.asarray(pooled).ravel()

        for image in items:
            yield f"an image of {image.size}", partial(self.embed, image), partial(theirs, image)

    @cached_property
    def _output(self) -> str:
        name = image_output(self.info, self.processor)
        assert name is not None
        return name

    def _any_item(self) -> Any:
        return data_library("PIL.Image").new("RGB", (1, 1))
