"""Writes settings back as the command line that gives them."""

import shlex
from collections.abc import Iterator

from routetune.configs.option import Option
from routetune.configs.options import DECLARED
from routetune.configs.settings import Settings


def command_line(settings: Settings) -> str:
    """The `tune sweep` command that asks for these settings."""
    settings = settings.as_given()
    words = ["tune", "sweep", f"hf:{settings.hub}" if settings.hub else str(settings.model)]
    for option, value in changed_options(settings):
        words.append(f"{option.flag}={value}" if option.kind.metavar else option.flag)
    return shlex.join(words)


def changed_options(settings: Settings) -> Iterator[tuple[Option, str]]:
    """Each option that differs from its default, once for each word that it takes."""
    default = Settings()
    for option in DECLARED:
        value = getattr(settings, option.setting)
        if value != getattr(default, option.setting):
            for word in option.kind.write(value):
                yield option, word
