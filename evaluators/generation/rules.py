"""Applies a model's rules and a caller's penalties to logits, as Transformers' processors do."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from routetune.evaluators.generation.request import Request
from routetune.evaluators.generation.sampling import Sampling
from routetune.evaluators.model.generation_settings import Rules
from routetune.evaluators.model.tensors import Array


def apply_rules(
    rules: Rules, request: Request, start: int, sampling: Sampling | None = None
) -> None:
    """Have a request's tokens chosen under the rules. Its answer begins at `start`.

    Without any, its sampler stays as it is, so that a device can still choose the tokens.
    """
    sampling = sampling or Sampling()
    if sampling.repetition_penalty is not None:
        rules = replace(rules, repetition_penalty=sampling.repetition_penalty)
    if sampling.presence_penalty or sampling.frequency_penalty:
        request.sampler = _Penalised(sampling, request, start)
    changing = (
        *(rules.repetition_penalty != 1, rules.no_repeat_ngram_size, rules.bad_words_ids),
        *(rules.suppressed, rules.suppressed_first, rules.min_length, rules.min_new_tokens),
        *(rules.forced_bos_token_id is not None, rules.forced_eos_token_id),
    )
    if any(changing):
        request.sampler = _Ruled(rules, request, start, request.stop)


def usual_new_tokens(rules: Rules, start: int, max_context: int) -> int:
    """The limit to an answer that begins at `start`: the model's own, or else a full context."""
    own, room = rules.max_new_tokens or (rules.max_length or 0) - start, max_context - start
    return own if 0 < own < room else max(1, room)


class _Penalised:
    """A sampler that lowers the logits of the answer's own tokens, as OpenAI's API defines it."""

    def __init__(self, sampling: Sampling, request: Request, start: int) -> None:
        self._sampling = sampling
        self._tokens, self._sampler = request.tokens, request.sampler
        self._start = start

    def __call__(self, logits: Array) -> int:
        said, times = np.unique(np.array(self._tokens[self._start :], np.intp), return_counts=True)
        scores = logits.astype(np.float32)
        scores[said] -= self._sampling.presence_penalty + self._sampling.frequency_penalty * times
        return self._sampler(scores) if self._sampler else int(scores.argmax())


class _Ruled:
    """A sampler that changes the logits, and hands them to the request's own."""

    def __init__(self, rules: Rules, request: Request, start: int, ends: Collection[int]) -> None:
        self._rules = rules
        self._tokens, self._length, self._sampler = request.tokens, request.length, request.sampler
        self._start = start
        self._ends = list(ends)
        least_new = rules.min_new_tokens
        self._least = rules.min_length if least_new is None else start + least_new
        lone = [word[0] for word in rules.bad_words_ids if len(word) == 1 and word[0] not in ends]
        self._never = np.array([*rules.suppressed, *lone], np.intp)
        self._phrases = [list(word) for word in rules.bad_words_ids if len(word) > 1]

    def __call__(self, logits: Array) -> int:
        rules, tokens = self._rules, self._tokens
        if rules.forced_eos_token_id and len(tokens) == self._length - 1:
            return min(rules.forced_eos_token_id)
        if rules.forced_bos_token_id is not None and len(tokens) == 1:
            return rules.forced_bos_token_id
        scores = logits.astype(np.float32)
        if (penalty := rules.repetition_penalty) != 1:
            seen = scores[tokens]
            scores[tokens] = np.where(seen < 0, seen * penalty, seen / penalty)
        banned = np.concatenate([self._never, np.array(self._banned_now(), np.intp)])
        scores[banned[banned < len(scores)]] = -np.inf
        return self._sampler(scores) if self._sampler else int(scores.argmax())

    def _banned_now(self) -> list[int]:
        rules, tokens = self._rules, self._tokens
        banned = [word[-1] for word in self._phrases if tokens[1 - len(word) :] == word[:-1]]
        if 0 < (size := rules.no_repeat_ngram_size) <= len(tokens):
            grams = np.lib.stride_tricks.sliding_window_view(tokens, size)
            banned += grams[(grams[:, :-1] == grams[-1, 1:]).all(axis=1), -1].tolist()
        if len(tokens) < self._least:
            banned += self._ends
        is_first = len(tokens) == self._start + (
            self._start == 1 and rules.forced_bos_token_id is not None
        )
        return [*banned, *(rules.suppressed_first if is_first else ())]
