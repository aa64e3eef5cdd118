"""A route: what a trial tries."""

from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping


class Route(Mapping[str, str]):
    """One value for each knob, held as only those that differ from the default. Hashable."""

    __slots__ = ("_values",)

    def __init__(self, values: Mapping[str, str] | Iterable[tuple[str, str]] = ()) -> None:
        self._values = dict(values)

    def __getitem__(self, knob: str) -> str:
        return self._values[knob]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    # Mapping's own forms of these three are several times slower, and a ledger has many routes.
    def keys(self) -> KeysView[str]:
        return self._values.keys()

    def items(self) -> ItemsView[str, str]:
        return self._values.items()

    def __contains__(self, knob: object) -> bool:
        return knob in self._values

    def __hash__(self) -> int:
        return hash(frozenset(self._values.items()))

    def __eq__(self, other: object) -> bool:
        return self._values == (other._values if isinstance(other, Route) else other)

    def __str__(self) -> str:
        return " ".join(f"{knob}={value}" for knob, value in self.items()) or "default"

    def __repr__(self) -> str:
        return f"Route({self._values!r})"

    def without(self, *knobs: str) -> "Route":
        return Route((knob, value) for knob, value in self.items() if knob not in knobs)


DEFAULT_ROUTE = Route()
