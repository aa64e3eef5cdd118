"""Reads a request's fields into a typed form, and names the field that is at fault."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any, TypeVar

import msgspec

from routetune.serving.refusals import Refusal, bad_field

T = TypeVar("T")
Count = Annotated[int, msgspec.Meta(ge=1)]


class Fields(msgspec.Struct, forbid_unknown_fields=True):
    """The fields that a route knows. Any other is refused."""


class ModelChoice(Fields, kw_only=True):
    """The model may be left out if only one can answer."""

    model: str | None = None


def from_json(content: bytes | memoryview, form: type[T]) -> T:
    """Read a JSON body."""
    with _naming_the_field():
        return msgspec.json.decode(content, type=form)


def from_texts(pairs: Iterable[tuple[str, Any]], form: type[T]) -> T:
    """Read a query or a form, in which numbers and flags are text."""
    texts = {}
    for name, value in pairs:
        if name in texts:
            raise bad_field(name[:200], "is given twice. Send it once.")
        texts[name] = value
    with _naming_the_field():
        return msgspec.convert(texts, form, strict=False)


def unsupported(field: str) -> Refusal:
    """For a field that this server cannot honour."""
    return bad_field(field[:200], "is not supported here. Leave it out.")


def require_unset(given: Fields, *names: str, within: str = "") -> None:
    """Refuse these fields unless they are empty, zero or false, as clients send them by default."""
    for name in names:
        if getattr(given, name):
            raise unsupported(within + name)


@contextmanager
def _naming_the_field() -> Iterator[None]:
    try:
        yield
    except msgspec.ValidationError as error:
        raise _refusal(str(error)) from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        cause = str(error).removeprefix("JSON is malformed: ")
        raise Refusal(400, f"The body cannot be read: {cause}. Send JSON, in UTF-8.") from None


def _refusal(message: str) -> Refusal:
    """msgspec tells the field only in its message, as in "Expected `int` - at `$.a[0].b`"."""
    fault, _, place = message.partition(" - at `$")
    field = place.removesuffix("`").removeprefix(".")
    if named := re.fullmatch(
        r"Object (contains unknown|missing required) field `(.*)`", fault, re.S
    ):
        field = f"{field}.{named[2]}".removeprefix(".")
        is_missing = named[1] == "missing required"
        return bad_field(field, "is missing. Add it.") if is_missing else unsupported(field)
    if not field:
        return Refusal(400, f"The body is wrong. {fault[:200]}.")
    if fault.startswith("Expected `null`"):
        return unsupported(field)
    if fault.startswith("Invalid enum value"):
        value = fault.removeprefix("Invalid enum value ")[:200]
        return bad_field(field, f"cannot be {value} here. Change it, or leave it out.")
    return bad_field(field, f"is wrong. {fault[:200]}.")
