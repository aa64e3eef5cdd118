"""Has a decoder's reference answer prompts, for the gate to judge engines on.

The answers are sampled. Greedy ones soon repeat themselves, and any engine agrees on those.
"""

from collections.abc import Callable, Sequence

import numpy as np

from routetune.evaluators.data.samples.draft import Draft
from routetune.evaluators.generation.opening import on_the_host
from routetune.evaluators.generation.request import Request
from routetune.evaluators.generation.sampling import Sampling
from routetune.evaluators.model.steps import POSITIONS, Steps
from routetune.evaluators.model.tensors import Array
from routetune.evaluators.tasks.generate import texts

MOST_PROMPTS = 32
_POSITIONS = 256
_ANSWER_TOKENS = 32
USUAL_PROMPTS = _POSITIONS // _ANSWER_TOKENS
_LONGEST_ANSWER_TOKENS = 8  # After the prompt that all but fills the context.
_ROWS = 8


def store(draft: Draft, prompts: Sequence[list[int]], generate: Callable[[int], list[int]]) -> None:
    """Store the texts. `prompts` are the user's, if any, and `generate` makes one of a length."""
    context = Steps.of(draft.info).max_context
    longest = generate(max(1, context - _LONGEST_ANSWER_TOKENS))
    _answer(draft, {texts.LONGEST: longest}, context, "a full context (see --max-context)")
    chosen: dict[int, list[int]] = {}
    positions = 0
    while positions < _POSITIONS and len(chosen) < MOST_PROMPTS:
        count = len(chosen)
        # Lengths differ, so that the rows of a batch are padded.
        length = 1 + count % min(_ROWS, context - 1)
        prompt = prompts[count % len(prompts)] if prompts else generate(length)
        chosen[count + 1] = prompt
        positions += min(_ANSWER_TOKENS, context - len(prompt))
    _answer(draft, chosen, context, "an answer to a prompt")
    _store_far_call(draft, texts.read(draft.workload)[1].tokens)


def _store_far_call(draft: Draft, tokens: list[int]) -> None:
    """A text as long as the model's own context would take most of a sweep's time."""
    model = Steps.of(draft.info)
    if model.decoder.own_context > model.max_context and POSITIONS in model.specs:
        ids = np.array([tokens[:-1][-_ANSWER_TOKENS:]] * model.min_rows)
        inputs = model.inputs_at(ids, model.decoder.own_context - 1 - ids.shape[1])
        outputs = draft.reference.run(inputs, texts.FAR_LABEL)
        texts.write_far_call(draft.workload, inputs, outputs[model.decoder.logits])


def _answer(draft: Draft, prompts: dict[int, list[int]], context: int, label: str) -> None:
    model = Steps.of(draft.info)
    # The reference is the model as it was given, without that rewrite.
    rows = _ROWS if model.decoder.takes_padding and not model.decoder.needs_slot_mask else 1
    if not model.has_open_batch:
        rows = min(rows, model.max_rows)
    scheduler = on_the_host(lambda inputs, _: draft.reference.run(inputs, label), model, rows)
    recorders = {number: _Recorder(number) for number in prompts}
    requests = {
        number: Request(list(prompt), min(context, len(prompt) + _ANSWER_TOKENS), recorders[number])
        for number, prompt in prompts.items()
    }
    scheduler.finish(list(requests.values()))
    for number, request in requests.items():
        logits = np.stack(recorders[number].rows)
        texts.write(draft.workload, texts.Text(number, request.tokens, logits))


class _Recorder:
    """A sampler that keeps the logits that it is given."""

    def __init__(self, seed: int) -> None:
        self.rows: list[Array] = []
        self._sampler = Sampling(temperature=1, seed=seed).sampler()

    def __call__(self, logits: Array) -> int:
        assert self._sampler is not None
        self.rows.append(logits.copy())
        return self._sampler(logits)
