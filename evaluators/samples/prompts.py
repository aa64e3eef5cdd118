"""The samples of a decoder."""

from collections.abc import Iterator

import numpy as np

from routetune.evaluators.errors import ModelError
from routetune.evaluators.model import decoder
from routetune.evaluators.model.specs import BOUNDS, Decoder
from routetune.evaluators.model.tensors import Array, Tensors
from routetune.evaluators.samples.collecting import Entry, Supply
from routetune.evaluators.samples.workload import Sample

_FED_BACK_STEPS = 4


class Steps(Supply):
    """A decoder's prompts, each followed by steps on the reference's own greedy tokens."""

    def entries(self) -> Iterator[Entry]:
        if self.settings.reference and not self.settings.reference[0].function:
            raise ModelError("A decoder's reference is computed step by step. Drop --reference.")
        prefill, decode = self.info.profiles
        prompts = [(label, each[decoder.IDS]) for label, each in self.read(self.settings.inputs)]
        for bound in ("opt", "min", "max"):
            shape = getattr(prefill, bound)[decoder.IDS]
            if all(ids.shape != shape for _, ids in prompts):
                prompts.append((f"a generated prompt at the {bound} shapes", self.tokens(shape)))
        timed = next(ids for _, ids in prompts if ids.shape == prefill.opt[decoder.IDS])
        for label, ids in prompts:
            first = Sample(label, (decoder.PREFILL,), (decoder.PREFILL,) if ids is timed else ())
            is_filler = ids is not timed and label.startswith("a generated")
            yield from self.chain(first, ids, 0 if is_filler else _FED_BACK_STEPS)
        for bound in BOUNDS:
            shapes = getattr(decode, bound)
            before = decoder.past_length(self.decoder, self.info.inputs, shapes)
            ids = self.tokens((shapes[decoder.IDS][0], before + 1))
            label = f"a generated step after {before} tokens (see --new-tokens)"
            cache = self.oracle.run(self.step(ids[:, :-1], {}), label)
            sample = Sample(label, (decoder.DECODE,), (decoder.DECODE,) if bound == "opt" else ())
            yield Entry(sample, self.step(ids[:, -1:], cache))
        chosen = [each[decoder.IDS] for _, each in self.read(self.settings.calibration)]
        only = Sample("calibration" if chosen else "generated", (), calibrates=True)
        for ids in chosen or [self.tokens(timed.shape)]:
            yield Entry(only, self.step(ids, {}))

    def chain(self, sample: Sample, ids: Array, steps: int) -> Iterator[Entry]:
        outputs: Tensors = {}
        for _ in range(1 + min(steps, self.decoder.new_tokens - 1)):
            inputs = self.step(ids, outputs)
            outputs = self.oracle.run(inputs, sample.label)
            yield Entry(sample, inputs, outputs)
            ids = outputs[self.decoder.logits][:, -1:].argmax(-1)
            sample = Sample(sample.label, (decoder.DECODE,), follows=True)

    @property
    def decoder(self) -> Decoder:
        assert self.info.decoder is not None
        return self.info.decoder

    def step(self, ids: Array, last: Tensors) -> Tensors:
        return decoder.step(self.decoder, self.info.inputs, self.info.profiles[0], ids, last)

    def tokens(self, shape: tuple[int, ...]) -> Array:
        spec = next(spec for spec in self.info.inputs if spec.name == decoder.IDS)
        return np.asarray(self.generator.tensor(spec, {spec.name: shape}), spec.dtype)
