"""Knobs, and the catalog of those on offer for one model and machine."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from routetune.routes.route import Route
from routetune.routes.sites import Sites

KERNELS = "kernels"
"""The knob, and the build option that has regions run outside the back end."""


class Stage(StrEnum):
    """When a knob acts. Trials share the work of every stage that they agree on."""

    REWRITE = "rewrite"
    BUILD = "build"
    RUN = "run"


@dataclass(frozen=True)
class Knob:
    """One setting, with a default and a set of values."""

    name: str
    stage: Stage
    default: str
    values: tuple[str, ...]
    """What the bare name stands for. Empty for an open range."""
    help: str = ""
    on_request: tuple[str, ...] = ()
    """Further values, taken only when written out."""
    integers: range | None = None
    """The whole numbers that are accepted too."""
    automatic: bool = True
    """Whether a sweep may try it unasked, through a group or without `--routes`."""
    leading: bool = False
    """Whether it changes what the other knobs are worth, so that a search settles it first."""
    workaround: bool = False
    """Whether switching it on may get a failing route past a wrongly compiled kernel."""
    usually_helps: bool = False
    """Whether a GPU's default search starts with this switch on."""
    acts_on_opening: bool = False
    """Whether a build knob's value is needed to open the engine too."""
    takes_sites: bool = False
    """Whether a list of sites is a value too, as in `at-3fa9c1`."""
    likely: tuple[str, ...] = ()
    """The values that usually win on such a model and machine, the likeliest first."""
    superseded: tuple[str, ...] = ()
    """Values that a search from the likely route skips, once that has passed and is the faster."""
    exact: bool = True
    """Whether switching it on keeps the model's function, apart from rounding."""
    only_with: tuple[str, ...] = ()
    """The precisions that it acts in, if not all."""
    is_kernel: bool = False
    """Whether it gives regions to a kernel."""
    takes_all: bool = False
    """Whether that region is the whole model. A search then tries it first, and by itself."""
    goes_with: Mapping[str, str] = field(default_factory=dict, hash=False)
    """The values that a search gives other knobs as it switches a kernel on."""
    only_in_kernels: tuple[str, ...] = ()
    """The values that a search tries only in routes with kernels."""
    repairs: Mapping[str, str] = field(default_factory=dict, hash=False)
    """For each value that can repair itself, the value that stands for that form."""

    def acts_at(self, stage: Stage) -> bool:
        return self.stage is stage or (stage is Stage.RUN and self.acts_on_opening)

    def accept(self, written: str) -> str | None:
        """Return the value in its own spelling, or None if the knob does not take it."""
        if re.fullmatch(r"-?\d{1,18}", written):
            written = str(int(written))
            if self.integers is not None and int(written) in self.integers:
                return written
        if self.takes_sites and (sites := Sites.parse(written)) is not None:
            return str(sites)
        named = (self.default, *self.values, *self.on_request)
        return next((value for value in named if value.lower() == written.lower()), None)

    def describe_values(self) -> str:
        named = [*self.values, *self.on_request]
        if self.default not in named and self.integers is None:
            named.append(self.default)
        if self.integers is not None:
            named.append(f"an integer from {self.integers[0]} to {self.integers[-1]}")
        if self.takes_sites:
            named.append("or sites from `tune refine`, as in at-3fa9c1")
        return ", ".join(named)


def switch(name: str, stage: Stage, default: str, help: str, *, automatic: bool = True) -> Knob:
    """A knob that is on or off."""
    values = ("on", "off") if default == "on" else ("off", "on")
    return Knob(name, stage, default, values, help, automatic=automatic)


@dataclass(frozen=True)
class Catalog:
    """The knobs on offer for one model and machine."""

    knobs: Mapping[str, Knob]
    groups: Mapping[str, str] = field(default_factory=dict)
    """What each `@name` stands for, as an expression. It may be empty."""
    refusals: Mapping[str, str] = field(default_factory=dict)
    """Why a `knob` or `knob=value` that exists elsewhere is not on offer. "-" is any native one."""
    notes: tuple[str, ...] = ()
    """What a sweep with no routes leaves out here, and why."""
    fixed: Mapping[str, str] = field(default_factory=dict)
    """The changes from the back end's own defaults that every route has."""
    variants: Mapping[str, "Catalog"] = field(default_factory=dict)
    """For each `knob=value` that `--fixed` takes to say what may be tried: the catalog then."""

    def route(self, values: Iterable[tuple[str, str]]) -> Route:
        return Route((name, value) for name, value in values if value != self.knobs[name].default)

    def value(self, route: Route, name: str) -> str:
        return route.get(name, self.knobs[name].default)

    def options(self, route: Route, stage: Stage) -> dict[str, str]:
        """The changes, the route's and the fixed ones, that act at one stage, by name."""
        changes = {**self.fixed, **route}
        return {name: changes[name] for name in sorted(changes) if self.knobs[name].acts_at(stage)}
