"""Makes batches of images for one model, and the range of shapes that holds any image."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import mode

from routetune.configs.errors import about
from routetune.configs.settings import Settings
from routetune.evaluators.data.raw import image_files, pixels, sizes
from routetune.evaluators.data.raw.image_steps import ImageSteps
from routetune.evaluators.data.raw.processor import Processor
from routetune.evaluators.data.raw.sizes import Asked, Shape
from routetune.evaluators.data.raw.texts import Item
from routetune.evaluators.errors import ModelError
from routetune.evaluators.model.specs import TensorSpec, show_shape
from routetune.evaluators.model.tensors import Tensors

# A default batch has no more pixels than eight images of 384 x 384.
_USUAL_PIXELS = 8 * 384 * 384


class ImageBatcher:
    """Stacks images of one size. Those that keep their own proportions go one by one.

    Padding would make an image's answer depend on its neighbours.
    """

    noun = "image"

    def __init__(
        self, processor: Processor, inputs: Sequence[TensorSpec], settings: Settings
    ) -> None:
        assert processor.image is not None
        self.processor = processor
        self._steps, self._inputs = processor.image, inputs
        spec = pixels.image_input(inputs, self._steps)
        rows, _, *sides = (Asked.of(spec, axis, inputs, settings) for axis in range(4))
        self._require_fit(rows, [side.opt for side in sides])
        height, width = self._steps.size or (_USUAL_PIXELS, 1)
        if rows.opt is None and rows.high is None and height * width * 8 > _USUAL_PIXELS:
            rows = replace(rows, opt=max(_USUAL_PIXELS // (height * width), rows.low or 1))
        self.batch = sizes.batch_sizes(spec, rows, settings)

    def tensors(self, items: Sequence[Item]) -> Tensors:
        rows = [pixels.prepare(image_files.read(str(item)), self._steps) for item in items]
        return pixels.batch(rows, self._inputs, self._steps)

    def ranged(self, settings: Settings, seen: Sequence[Shape]) -> Settings:
        """The commonest shape is timed, and all that the processor can make is gated."""
        steps, (fewest, _, most) = self._steps, self.batch
        timed = mode(seen)
        least = largest = timed[2:]
        if isinstance(steps.resize, int) and steps.longest and not steps.size:
            least, largest = (min(pixels.SHORTEST_SIDE, steps.resize),) * 2, (steps.longest,) * 2
        bounds = ((fewest, timed[1], *least), timed, (most, timed[1], *largest))
        low, opt, high = (pixels.shapes(shape, self._inputs, steps) for shape in bounds)
        for spec in (each for each in self._inputs if each.name in opt):
            name = spec.name
            settings = sizes.with_range(settings, [spec], low[name], opt[name], high[name])
        return settings

    def notes(self) -> list[str]:
        return [] if self._steps.size else ["Each keeps its proportions, and is run by itself."]

    def _require_fit(self, rows: Asked, asked: Sequence[int | None]) -> None:
        size = self._steps.size
        require_bounded(self._steps)
        if size is None and (any(asked) or rows.opt not in (None, 1)):
            raise ModelError(
                "The processor keeps each image's proportions, so the model is timed on one image, "
                "and must take any height and width. Leave those sizes out of --dim and --shapes, "
                "or give the processor's `size` a height and a width."
            )
        if size and any(own not in (None, made) for own, made in zip(asked, size, strict=True)):
            with about("processor"):
                raise ModelError(
                    f"The processor makes images of {show_shape(size)}, but the model or the flags "
                    f"ask for {show_shape(asked)}. Name one that fits with --processor."
                )


@about("processor")
def require_bounded(steps: ImageSteps) -> None:
    """Refuse steps that can make an image of any size, since no range of shapes holds them all."""
    if steps.size is None and steps.longest is None:
        raise ModelError(
            "The processor sets no limit to the size of an image. Give the samples as .npz files, "
            "or name another --processor."
        )
