"""Applies a model's rules and a caller's penalties to logits, as Transformers' processors do."""

from dataclasses import replace

import numpy as np

from routetune.evaluators.generation.request import Request
from routetune.evaluators.generation.sampling import Sampling
from routetune.evaluators.kernels.choice import IN_PROMPT, NEVER, NOT_EARLY, NOT_FIRST
from routetune.evaluators.model.generation_settings import Rules
from routetune.evaluators.model.tensors import Array


def apply_rules(
    rules: Rules, request: Request, start: int, sampling: Sampling | None = None
) -> None:
    """Have a request's tokens chosen under the rules. Its answer begins at `start`.

    Without any, its sampler stays as it is.
    """
    sampling = sampling or Sampling()
    if sampling.repetition_penalty is not None:
        rules = replace(rules, repetition_penalty=sampling.repetition_penalty)
    changing = (
        *(rules.repetition_penalty != 1, rules.no_repeat_ngram_size, rules.bad_words_ids),
        *(rules.suppressed, rules.suppressed_first, rules.min_length, rules.min_new_tokens),
        *(rules.forced_bos_token_id is not None, rules.forced_eos_token_id),
        *(sampling.presence_penalty, sampling.frequency_penalty),
    )
    if any(changing):
        request.sampler = Ruled(rules, sampling, request, start)


def usual_new_tokens(rules: Rules, start: int, max_context: int) -> int:
    """The limit to an answer that begins at `start`: the model's own, or else a full context."""
    own, room = rules.max_new_tokens or (rules.max_length or 0) - start, max_context - start
    return own if 0 < own < room else max(1, room)


class Ruled:
    """A sampler that changes the logits, and hands them to the request's own.

    Presence and frequency count the answer's tokens alone, as OpenAI's API defines them.
    """

    def __init__(self, rules: Rules, sampling: Sampling, request: Request, start: int) -> None:
        self.inner = request.sampler
        self.penalties = (
            rules.repetition_penalty,
            sampling.presence_penalty,
            sampling.frequency_penalty,
        )
        self._rules, self._start = rules, start
        self._tokens, self._length = request.tokens, request.length
        least_new, words = rules.min_new_tokens, rules.bad_words_ids
        self._least = rules.min_length if least_new is None else start + least_new
        lone = [word[0] for word in words if len(word) == 1 and word[0] not in request.stop]
        bans = {
            NEVER: [*rules.suppressed, *lone],
            NOT_FIRST: list(rules.suppressed_first),
            NOT_EARLY: list(request.stop),
        }
        self._bans = {flag: np.array(tokens, np.intp) for flag, tokens in bans.items()}
        self._phrases = [list(word) for word in words if len(word) > 1]
        self.needs_only_a_tally = not (self._phrases or rules.no_repeat_ngram_size)
        """Whether no rule depends on the order of the tokens."""

    def __call__(self, logits: Array) -> int:
        tokens, (repetition, presence, frequency) = self._tokens, self.penalties
        if (forced := self.forced(len(tokens))) is not None:
            return forced
        scores = logits.astype(np.float32)
        if repetition != 1:
            seen = scores[tokens]
            scores[tokens] = np.where(seen < 0, seen * repetition, seen / repetition)
        if presence or frequency:
            said, times = self._said()
            scores[said] -= presence + frequency * times
        flags = self.banned_flags(len(tokens))
        lists = (each for flag, each in self._bans.items() if flag & flags)
        banned = np.concatenate([*lists, np.array(self._banned_by_order(), np.intp)])
        scores[banned[banned < len(scores)]] = -np.inf
        return self.inner(scores) if self.inner else int(scores.argmax())

    def forced(self, length: int) -> int | None:
        """The token that must follow so many."""
        if self._rules.forced_eos_token_id and length == self._length - 1:
            return min(self._rules.forced_eos_token_id)
        return self._rules.forced_bos_token_id if length == 1 else None

    def banned_flags(self, length: int) -> int:
        """Those of the tokens that cannot follow so many."""
        is_forced = self._start == 1 and self._rules.forced_bos_token_id is not None
        is_first = length == self._start + is_forced
        return NEVER | NOT_FIRST * is_first | NOT_EARLY * (length < self._least)

    def tally(self, vocabulary: int) -> Array:
        """Of the tokens so far, as kernels/choice.py reads it."""
        tally = np.zeros(vocabulary, np.uint32)
        said, times = self._said()
        tally[said] = times
        prompt = np.array(self._tokens[: self._start], np.intp)
        for flag, tokens in (self._bans | {IN_PROMPT: prompt}).items():
            tally[tokens[tokens < vocabulary]] |= flag
        return tally

    def _said(self) -> tuple[Array, Array]:
        return np.unique(np.array(self._tokens[self._start :], np.intp), return_counts=True)

    def _banned_by_order(self) -> list[int]:
        tokens = self._tokens
        banned = [word[-1] for word in self._phrases if tokens[1 - len(word) :] == word[:-1]]
        if 0 < (size := self._rules.no_repeat_ngram_size) <= len(tokens):
            grams = np.lib.stride_tricks.sliding_window_view(tokens, size)
            banned += grams[(grams[:, :-1] == grams[-1, 1:]).all(axis=1), -1].tolist()
        return banned
