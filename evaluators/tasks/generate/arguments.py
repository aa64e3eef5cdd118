"""Checks the arguments of `generate`, before any token is made."""

from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

from routetune.evaluators.errors import ModelError
from routetune.evaluators.generation.logprobs import MOST_RIVALS
from routetune.evaluators.generation.rules import usual_new_tokens
from routetune.evaluators.generation.sampling import require_integer
from routetune.evaluators.model.generation_settings import Rules

Prompt = str | list[int]


def split(given: Any) -> tuple[list[Prompt], bool]:
    """Return the prompts, and whether they were given as a list of prompts."""
    given = _plain(given)
    if isinstance(given, list) and given and not isinstance(given[0], Integral | float):
        return [_prompt(each) for each in given], True
    return [_prompt(given)], False


def stops(given: Any) -> tuple[list[int], list[str]]:
    """Return the stop tokens and the stop texts."""
    given = _plain(given)
    listed = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    for each in listed:
        if not (_is_token(each) or (isinstance(each, str) and each)):
            raise ModelError(f"stop cannot hold {each!r}. Give token ids, or texts.")
    texts = [each for each in listed if isinstance(each, str)]
    return [int(each) for each in listed if not isinstance(each, str)], texts


def new_tokens(given: Any) -> int | None:
    """Return `max_new_tokens`."""
    if given is None:
        return None
    require_integer("max_new_tokens", given, least=0)
    return int(given)


def rivals(given: Any) -> int | None:
    """Return how many of the likeliest tokens `logprobs` asks for. None keeps no logprobs."""
    if given is None or (_is_token(given) and 0 <= given <= MOST_RIVALS):
        return given if given is None else int(given)
    raise ModelError(
        f"logprobs cannot be {given!r}. Give how many of the likeliest tokens to list at each "
        f"place, from 0 to {MOST_RIVALS}."
    )


def require_known(tokens: Sequence[int], vocabulary: int) -> None:
    """Raise ModelError for a token that the model does not have. Zero is a size not known."""
    for token in (min(tokens), max(tokens)) if tokens else ():
        if token < 0 or 0 < vocabulary <= token:
            known = f"from 0 to {vocabulary - 1}" if vocabulary else "of 0 or more"
            raise ModelError(f"The model has no token {token}. Give ids {known}.")


def final_length(prompt: int, new: int | None, max_context: int, rules: Rules) -> int:
    """Return how many tokens a prompt and its answer may come to."""
    if not prompt:
        raise ModelError("The prompt is empty. Give at least one token.")
    new = usual_new_tokens(rules, prompt, max_context) if new is None else int(new)
    if prompt + new > max_context:
        raise ModelError(
            f"A prompt of {prompt} tokens and {new} new make {prompt + new}, and this bundle's "
            f"context takes {max_context}. Ask for fewer, give truncate=True, or sweep again "
            "with a larger --max-context."
        )
    return prompt + new


def _prompt(given: Any) -> Prompt:
    given = _plain(given)
    if isinstance(given, str):
        return given
    kinds = set(map(type, given)) if isinstance(given, list) else {object}
    if not all(map(_is_a_token_type, kinds)):
        raise ModelError(
            f"A prompt cannot be {given!r:.60}. Give text, a list of token ids, or a list of those."
        )
    return list(given if kinds == {int} else map(int, given))


def _plain(given: Any) -> Any:
    """Arrays, tensors and tuples become lists."""
    if hasattr(given, "tolist"):
        return given.tolist()
    return list(given) if isinstance(given, tuple | range) else given


def _is_token(value: object) -> bool:
    return _is_a_token_type(type(value))


def _is_a_token_type(kind: type) -> bool:
    return kind is not bool and issubclass(kind, Integral)
