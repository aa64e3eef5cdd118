"""Gives a command its flags from the table of options."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from routetune.configs.option import Option
from routetune.configs.options import OPTIONS

F = TypeVar("F", bound=Callable[..., Any])


def flags(*names: str) -> Callable[[F], F]:
    """Add these options to a command. One that is not given arrives as None."""

    def decorate(function: F) -> F:
        for name in reversed(names):
            function = _flag(OPTIONS[name])(function)
        return function

    return decorate


def _flag(option: Option) -> Callable[[F], F]:
    if not option.kind.metavar:
        return click.option(option.flag, is_flag=True, default=None, help=option.help)
    details: dict[str, Any] = {"metavar": option.kind.metavar, "help": option.help}
    if option.kind.is_repeated:
        details |= {"multiple": True, "callback": lambda context, flag, given: given or None}
    if option.bare_value:
        details |= {"is_flag": False, "flag_value": option.bare_value}
    return click.option(option.flag, **details)
