"""The commands that read the ledger or the machine."""

from typing import Any

import click

from routetune.cli.command import (
    Invocation,
    command,
    server_option,
    sweep_argument,
)
from routetune.cli.flags import flags
from routetune.configs.registry import SEARCHES

_REPLAYED = tuple(name for name in SEARCHES if name != "full")


@command()
@sweep_argument
@server_option
def show(invocation: Invocation, sweep: str | None) -> None:
    """Show a sweep: by default, the latest."""
    from routetune.api.show import show

    client = invocation.client()
    document = client.show(sweep) if client else show(sweep, workdir=invocation.workdir).to_json()
    invocation.report(document, "sweep")


@command("list")
def list_sweeps(invocation: Invocation) -> None:
    """List the sweeps in the work folder."""
    from routetune.api.list_sweeps import list_sweeps

    invocation.report(list_sweeps(workdir=invocation.workdir), "sweeps")


@command()
@sweep_argument
@click.option(
    "--search",
    "searches",
    multiple=True,
    type=click.Choice(SEARCHES),
    help="By default, all but full.",
)
@click.option("--seed", type=click.IntRange(0), default=0)
def replay(invocation: Invocation, sweep: str | None, searches: tuple[str, ...], seed: int) -> None:
    """Compare search strategies on a recorded sweep."""
    from routetune.api.replay import replay

    document = replay(sweep, searches or _REPLAYED, seed=seed, workdir=invocation.workdir)
    invocation.report(document, "replayed")


@command()
@click.argument("model", required=False)
@flags("backend", "device", "shapes", "dim", "inputs")
def knobs(invocation: Invocation, **options: Any) -> None:
    """List the knobs on offer here and, given a MODEL, its rewrites."""
    from routetune.api.knobs import knobs
    from routetune.configs.settings import make_settings

    invocation.report(knobs(make_settings(None, options)), "knobs")


@command()
def doctor(invocation: Invocation) -> int:
    """Say which back ends work here, and what the others lack."""
    from routetune.api.doctor import doctor

    document = doctor()
    invocation.report(document, "diagnosis")
    return 0 if document["auto"] else 1


COMMANDS = (show, list_sweeps, replay, knobs, doctor)
