"""The value of a rewrite's knob that limits it to some sites, as in `at-3fa9c1-0c1b22`."""

import re
from collections.abc import Collection
from dataclasses import dataclass

KIND_DIGITS = 6
_WRITTEN = re.compile(rf"(at|except)((?:-[0-9a-f]{{{KIND_DIGITS}}})+)")


@dataclass(frozen=True)
class Sites:
    """Some kinds of site, or all but those. Identical sites are of one kind."""

    kinds: frozenset[str]
    are_excepted: bool = False

    @classmethod
    def parse(cls, written: str) -> "Sites | None":
        """None unless it is `on`, `off`, or a list of sites."""
        if written.lower() in ("on", "off"):
            return cls(frozenset(), are_excepted=written.lower() == "on")
        match = _WRITTEN.fullmatch(written.lower())
        if match is None:
            return None
        return cls(frozenset(match[2].split("-")[1:]), are_excepted=match[1] == "except")

    @classmethod
    def shortest(cls, chosen: Collection[str], every: Collection[str]) -> "Sites":
        """The shorter way to write these among all that a model has."""
        others = frozenset(every).difference(chosen)
        return cls(others, True) if len(others) < len(chosen) else cls(frozenset(chosen))

    def __contains__(self, kind: str) -> bool:
        return (kind in self.kinds) != self.are_excepted

    def __str__(self) -> str:
        if not self.kinds:
            return "on" if self.are_excepted else "off"
        return "-".join(["except" if self.are_excepted else "at", *sorted(self.kinds)])
