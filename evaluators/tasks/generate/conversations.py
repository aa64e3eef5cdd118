"""Turns a conversation into a prompt, by the model's own chat template."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import Any

from routetune.evaluators.data.raw.tokenizing import Tokenizer
from routetune.evaluators.errors import ModelError, first_line
from routetune.evaluators.model.chat import Message, Template
from routetune.evaluators.model.specs import ChatFormat

# A template writes the role into a turn's marker, so it cannot be free text.
_ROLES = ("system", "developer", "user", "assistant", "tool")
_DEEPEST = 32


class Conversations:
    """One model's template and tokenizer."""

    def __init__(self, chat: ChatFormat, tokenizer: Tokenizer) -> None:
        if not chat.template:
            raise ModelError(
                "This bundle is older than `chat`, and lacks its model's template. Sweep again."
            )
        self._template = Template(chat.template, chat.tokens)
        self._tokenizer = tokenizer
        # OpenAI's newer name for the system. A template that does not know it may drop the turn.
        self._renamed = {} if "developer" in chat.template else {"developer": "system"}

    def tokens(self, given: Any, most: int | None = None) -> list[int]:
        """The prompt for the next reply. To fit `most`, the oldest turns are left out."""
        if isinstance(given, str) or not isinstance(given, Sequence) or not given:
            raise ModelError(
                f"The messages cannot be {given!r:.60}. Give a list such as "
                '[{"role": "user", "content": "Hello"}].'
            )
        messages = [self._message(place, each) for place, each in enumerate(given)]
        whole = self._encoded(messages)
        if most is None or len(whole) <= most:
            return whole
        starts = [n for n, each in enumerate(messages) if each["role"] == "user"] or [0]

        def since(start: int) -> list[int]:
            return self._encoded(messages[: starts[0]] + messages[start:])

        first = bisect_left(starts[:-1], True, key=lambda start: len(since(start)) <= most)
        return self._tokenizer.cut(since(starts[first]), most)

    def _encoded(self, messages: Sequence[Message]) -> list[int]:
        try:
            text = self._template.render(messages)
        except Exception as error:  # A template can raise whatever its expressions do.
            raise ModelError(
                f"The model's chat template refuses these messages: {first_line(error)}. "
                "Change them."
            ) from None
        return self._tokenizer.encode_rendered(text)

    def _message(self, place: int, given: Any) -> Message:
        if not isinstance(given, Mapping) or given.get("role") not in _ROLES:
            raise ModelError(
                f"The message at index {place} cannot be {given!r:.60}. Give a dict with its "
                f"content and a role, which is one of {', '.join(_ROLES)}."
            )
        content = _content(given)
        if content is None:
            raise ModelError(
                f"The message at index {place} has the content {given.get('content')!r:.60}. "
                'Give text, or a list of parts such as {"type": "text", "text": "Hello"}.'
            )
        stated = {name: value for name, value in given.items() if value is not None}
        role = self._renamed.get(given["role"], given["role"])
        return {**self._as_text(stated | {"content": content}, _DEEPEST), "role": role}

    def _as_text(self, value: Any, depth: int) -> Any:
        """A template may write any part of a message, such as a tool's arguments."""
        if not depth:
            raise ModelError(f"A message is nested more than {_DEEPEST} deep. Flatten it.")
        if isinstance(value, Mapping):
            as_text = self._tokenizer.as_text
            return {as_text(str(k)): self._as_text(v, depth - 1) for k, v in value.items()}
        if isinstance(value, list | tuple):
            return [self._as_text(each, depth - 1) for each in value]
        if value is None or isinstance(value, int | float):
            return value
        return self._tokenizer.as_text(str(value))


def _content(message: Mapping[str, Any]) -> str | None:
    """None if it is not text."""
    content = message.get("content")
    if content is None and message.get("tool_calls"):
        return ""
    if isinstance(content, list | tuple):
        is_text = [isinstance(p, Mapping) and p.get("type") == "text" for p in content]
        texts: list[Any] = [part.get("text") for part in content] if all(is_text) else [None]
        return "\n".join(texts) if all(isinstance(each, str) for each in texts) else None
    return content if isinstance(content, str) else None
