"""Images as rows."""

from collections.abc import Sequence
from typing import Any

from routetune.evaluators.data.raw import image_files, pixels
from routetune.evaluators.data.raw.image_steps import ImageSteps
from routetune.evaluators.errors import ModelError
from routetune.evaluators.model.specs import ModelInfo
from routetune.evaluators.tasks.itemwise.feed import Feed, row_of
from routetune.evaluators.tasks.itemwise.request import Row


class ImageFeed(Feed):
    """A row's `context` is its image's `Placement` in the model's input."""

    def __init__(self, info: ModelInfo, steps: ImageSteps) -> None:
        super().__init__(info)
        self._steps = steps

    def rows(self, items: Sequence[Any], start: int, **options: Any) -> list[Row]:
        """`pairs` only says what the task could take. Any other option is for texts."""
        for name in (name for name, value in options.items() if value and name != "pairs"):
            raise ModelError(f"This bundle takes images, and {name} is for texts. Leave it out.")
        return [self._row(item, place) for place, item in enumerate(items, start)]

    def _row(self, item: Any, place: int) -> Row:
        image = image_files.read(item, f"The image at index {place}")
        batch = pixels.batch([pixels.prepare(image, self._steps)], self.info.inputs, self._steps)
        values = {name: value[0] for name, value in batch.items()}
        return row_of(values, pixels.placement(image.size, self._steps))
