"""The few shapes that a device is given. Each costs a compilation, and a CUDA graph."""

from collections.abc import Sequence
from itertools import takewhile

from routetune.evaluators.generation.request import Request
from routetune.evaluators.model.steps import Steps

_SHORTEST = 16
# A cache of up to this many tokens costs less to read than it does to move it and record again.
_CHEAP_CACHE = 256
# A GPU reads the weights in about the time that it computes so many tokens with them.
_TOKENS_OF_A_CALL = 256
_MOST_SHARING = 16  # A shared prefill's logits grow with the square of its rows.


def prompt_length(model: Steps, length: int) -> int:
    """The length that a prompt is padded to, on the right, where no real token can see it."""
    if model.decoder.last_logits_only:
        return length
    wanted = max(length, min(_SHORTEST, model.tuned_prompt))
    return _rounded_up(wanted, model.tuned_prompt, model.longest_prefill)


def source_length(length: int, most: int) -> int:
    """The length that an encoder's tokens are padded to."""
    return max(length, power_of_two(max(length, _SHORTEST), most))


def shared_prefill(model: Steps) -> tuple[int, int]:
    """The one shape at which several prompts are prefilled together."""
    return max(model.min_rows, min(model.max_rows, _MOST_SHARING)), model.tuned_prompt


def prefill_count(model: Steps, lengths: Sequence[int]) -> int:
    """How many of these prompts, from the first on, take less time together than each alone."""
    size, length = shared_prefill(model)
    fitting = list(takewhile(lambda each: each <= length, lengths[:size]))
    alone = sum(max(model.min_rows * each, _TOKENS_OF_A_CALL) for each in fitting)
    can_pick = size <= model.longest_prefill
    return len(fitting) if can_pick and alone >= size * length else 1


def rows(model: Steps, requests: Sequence[Request]) -> int:
    """The batch size that holds these requests."""
    return _rounded_up(max(len(requests), model.min_rows), model.tuned_rows, model.max_rows)


def cache_length(model: Steps, requests: Sequence[Request]) -> int:
    """The cache's capacity for their next step. With the new token, it makes a round number."""
    now = max(each.cached for each in requests) + 1
    at_last = max(each.length for each in requests) - 1
    wanted = max(now, min(at_last, _CHEAP_CACHE), _SHORTEST)
    tuned = model.tuned_prompt + model.decoder.new_tokens
    return _rounded_up(wanted, tuned, model.max_context - 1) - 1


def power_of_two(size: int, most: int) -> int:
    """The next one, unless that is over the limit."""
    return min(1 << (size - 1).bit_length(), most)


def _rounded_up(size: int, tuned: int, most: int) -> int:
    """The next power of two, or the size that the engine was tuned at if that comes first."""
    return power_of_two(size, min(tuned, most) if tuned >= size else most)
