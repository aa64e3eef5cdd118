"""Makes a sample of each clip, for a speech model in one file."""

import statistics
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from routetune.configs.settings import Settings
from routetune.evaluators.data.raw import sizes, waveforms
from routetune.evaluators.data.raw.processor import Processor
from routetune.evaluators.data.raw.sizes import Asked, Shape
from routetune.evaluators.data.raw.texts import Item
from routetune.evaluators.errors import ModelError
from routetune.evaluators.model.specs import TensorSpec
from routetune.evaluators.model.tensors import Tensors


class ClipBatcher:
    """Takes clips one by one, since padding changes what most speech models hear."""

    noun = "clip"
    batch = (1, 1, 1)

    def __init__(
        self, processor: Processor, inputs: Sequence[TensorSpec], settings: Settings
    ) -> None:
        steps = processor.audio
        assert steps is not None
        self._inputs = waveforms.audio_inputs(inputs, steps)
        if Asked.of(self._inputs[0], 0, inputs, settings).high not in (None, 1):
            raise ModelError("Clips are taken one at a time. Give the model a batch size of 1.")
        self._timed = None
        if steps.mel is None:
            length = Asked.of(self._inputs[0], 1, inputs, settings)
            most = length.high or steps.max_samples
            steps = replace(
                steps, min_samples=length.low or min(steps.min_samples, most), max_samples=most
            )
            self._timed = length.opt
        self._steps = steps
        self.processor = replace(processor, audio=steps)
        self._seconds: list[float] = []

    def tensors(self, items: Sequence[Item]) -> Tensors:
        rate = self._steps.sample_rate
        samples = waveforms.read(Path(str(items[0])), rate, self._steps.max_samples / rate)
        self._seconds.append(len(samples) / rate)
        return waveforms.tensors(samples[: self._steps.max_samples], self._steps, self._inputs)

    def ranged(self, settings: Settings, seen: Sequence[Shape]) -> Settings:
        """A clip of the median length is timed."""
        if self._steps.mel:
            return settings
        timed = self._timed or statistics.median_low(length for _, length in seen)
        lengths = (self._steps.min_samples, timed, self._steps.max_samples)
        return sizes.with_range(settings, self._inputs, *((1, length) for length in lengths))

    def notes(self) -> list[str]:
        longest_s = self._steps.max_samples / self._steps.sample_rate
        return [
            f"They last {min(self._seconds):.1f} to {max(self._seconds):.1f} s, and the engine "
            f"takes up to {longest_s:g} s at once."
        ]
