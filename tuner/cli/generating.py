"""The command that generates with a decoder's bundle."""

import re
from typing import Any

import click

import routetune
from routetune.api.wording import printable
from routetune.cli.command import Invocation, command
from routetune.cli.flags import flags
from routetune.configs.errors import ConfigError


@command()
@click.argument("bundle")
@click.argument("prompt")
@click.option("--ids", is_flag=True, help="The prompt and the answer are token ids, as in 5,6,7.")
@click.option("--max-new-tokens", type=int, help="By default, the model's limit or a full context.")
@click.option("--temperature", type=float, default=0.0, help="0 (default) takes the likeliest.")
@click.option("--top-k", type=int, help="Draw among so many of the likeliest tokens.")
@click.option("--top-p", type=float, help="Draw within this share of the probability.")
@click.option("--seed", type=int, help="Makes the draws repeat.")
@click.option("--repetition-penalty", type=float, help="Divides the logits of tokens so far.")
@click.option("--presence-penalty", type=float, default=0.0, help="For a token the answer has.")
@click.option("--frequency-penalty", type=float, default=0.0, help="For each time it has it.")
@click.option("--stop", metavar="TEXT", multiple=True, help="End here. With --ids, a token id.")
@click.option("--raw", is_flag=True, help="Continue the text, without the chat template.")
@click.option("--truncate", is_flag=True, help="Cut a prompt that is too long.")
@flags("device")
@click.option("--plugin", "plugins", metavar="LIBRARY", multiple=True, help="Those of its sweep.")
@click.option(
    "--allow", metavar="KIND", multiple=True, help="Accept another runtime, device or driver."
)
def generate(
    invocation: Invocation,
    bundle: str,
    prompt: str,
    ids: bool,
    stop: tuple[str, ...],
    **options: Any,
) -> None:
    """Stream a decoder's answer to a prompt."""
    opening = {
        name: options.pop(name) for name in ("device", "plugins", "allow") if name in options
    }
    given = _token_ids(prompt) if ids else prompt
    stops = _token_ids(" ".join(stop)) if ids else list(stop)
    with routetune.load(bundle, **opening) as engine:
        if invocation.as_json:
            answer = engine.generate(given, stop=stops or None, **options)
            invocation.report({"schema": 1, "ids" if ids else "text": answer}, "")
            return
        for place, piece in enumerate(engine.stream(given, stop=stops or None, **options)):
            if ids:
                click.echo(f" {piece}" if place else str(piece), nl=False)
            else:
                click.echo(_harmless(piece), nl=False)
        click.echo()


def _token_ids(written: str) -> list[int]:
    words = re.findall(r"[^\s,\[\]]+", written)
    for word in words:
        if not word.isdecimal():
            raise ConfigError(f"'{word}' is no token id. Write ids as 5,6,7, or leave --ids out.")
    return [int(word) for word in words]


def _harmless(text: str) -> str:
    """A model's text may move to the next line or tab stop, but not command the terminal."""
    return re.sub(r"[^\n\t]+", lambda run: printable(run[0]), text)
