"""Keeps a user's text from making control tokens, such as those that end a turn.

Each is given a secret name in the tokenizer, and keeps its number. The library's own switch for
this is not enough: it is all or nothing within a call, and a Unigram model such as T5's still
finds `</s>` among its pieces.
"""

import re
import secrets
from collections.abc import Collection
from typing import Any


class ControlTokens:
    """The special tokens of one tokenizer, and the other added ones that its template writes."""

    def __init__(self, stated: dict[str, Any], template: str = "") -> None:
        """Rename them in `stated`, the contents of a `tokenizer.json`."""
        added = stated.get("added_tokens") or []
        self.special_ids = frozenset(token["id"] for token in added if token["special"])
        secret = secrets.token_hex(8)
        self._secret_names = {
            token["content"]: f"{secret}x{token['id']}x"
            for token in added
            if token["special"] or (token["content"].strip() and token["content"] in template)
        }
        self._own_names = {secret: name for name, secret in self._secret_names.items()}
        self._mark = str(10**30 + secrets.randbelow(10**30))  # No filter changes digits.
        self._names = re.compile(
            f"(?:{self._mark})+(.?)|{_any_of(self._secret_names).pattern}", re.DOTALL
        )
        self._secrets = _any_of(self._own_names)
        self._first_letters = _any_of({name[0] for name in self._secret_names})
        for token in added:
            token["content"] = self._renamed(token["content"])
        self._rename_in(stated["model"])

    def named(self, text: str) -> str:
        """The text, written so that the names of control tokens in it count, unless marked."""
        return self._names.sub(lambda found: self._secret_names.get(found[0], found[1]), text)

    def marked(self, text: str) -> str:
        """A text for a template, in which no name begins, whatever is cut from it or follows it."""
        return self._first_letters.sub(lambda found: self._mark + found[0], text)

    def as_written(self, decoded: str) -> str:
        """Decoded text, with their own names again."""
        return self._secrets.sub(lambda found: self._own_names[found[0]], decoded)

    def _renamed(self, name: str) -> str:
        return self._secret_names.get(name, name)

    def _rename_in(self, model: dict[str, Any]) -> None:
        if isinstance(model["vocab"], list):
            model["vocab"] = [[self._renamed(piece), score] for piece, score in model["vocab"]]
        else:
            for name in self._secret_names.keys() & model["vocab"].keys():
                model["vocab"][self._renamed(name)] = model["vocab"].pop(name)
        if model.get("unk_token"):
            model["unk_token"] = self._renamed(model["unk_token"])
        if "merges" in model:  # No merge may need or make a name that is gone.
            pairs = (m.split(" ") if isinstance(m, str) else m for m in model["merges"])
            is_free = self._secret_names.keys().isdisjoint
            model["merges"] = [[a, b] for a, b in pairs if is_free((a, b, a + b))]


def _any_of(names: Collection[str]) -> re.Pattern[str]:
    """The longest comes first, as in the tokenizer. With no names, nothing matches."""
    return re.compile("|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)")
