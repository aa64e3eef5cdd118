"""The commands that look inside an engine: for the cause of its error, or for time to gain."""

from typing import Any

import click

import routetune
from routetune.cli.command import Invocation, command, sweep_argument


@command()
@sweep_argument
@click.option(
    "--trial",
    type=click.IntRange(0),
    metavar="N",
    help="By default, the one in the widest type that failed the gate.",
)
@click.option("-o", "--output", metavar="PATH", help="The smallest model that shows the error.")
def explain(invocation: Invocation, sweep: str | None, **options: Any) -> None:
    """Find where an engine leaves the reference, and why."""
    found = routetune.explain(sweep, **invocation.keywords, **options)
    invocation.report(found.to_json(), "explanation")


@command()
@sweep_argument
def refine(invocation: Invocation, sweep: str | None) -> None:
    """Race rewrites where the winner's time goes, and apply each where it wins."""
    result = routetune.refine(sweep, **invocation.keywords)
    invocation.report(result.to_json(), "refinement")
