"""Images as rows."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from routetune.evaluators.data.raw import pixels
from routetune.evaluators.data.raw.processor import ImageSteps
from routetune.evaluators.model.specs import ModelInfo
from routetune.evaluators.tasks.itemwise.feed import Feed, row_of
from routetune.evaluators.tasks.itemwise.request import Row


class ImageFeed(Feed):
    """A row's `context` is its image's own width and height."""

    def __init__(self, info: ModelInfo, steps: ImageSteps) -> None:
        super().__init__(info)
        self._steps = steps
        self._input = pixels.image_input(info.inputs, steps)

    def rows(self, items: Sequence[Any], start: int, **options: Any) -> list[Row]:
        return [self._row(item) for item in items]

    def _row(self, item: Any) -> Row:
        image = pixels.read(Path(item))
        values = pixels.prepare(image, self._steps).astype(self._input.dtype, copy=False)
        return row_of({self._input.name: values}, image.size)
