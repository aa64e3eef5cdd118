"""The commands that read or tidy the ledger, or read the machine."""

from typing import Any

import click

import routetune
from routetune.cli.command import Invocation, command, server_option, sweep_argument
from routetune.cli.flags import flags
from routetune.configs.errors import ConfigError
from routetune.configs.registry import SEARCHES

_REPORT = "routetune-self-test.json"
_REPLAYED = tuple(name for name in SEARCHES if name != "full")


@command()
@sweep_argument
@server_option
def show(invocation: Invocation, sweep: str | None) -> None:
    """Show every route of a sweep: by default, the latest."""
    if client := invocation.client():
        invocation.report(client.show(sweep), "whole_sweep")
    else:
        invocation.report(
            routetune.show(sweep, workdir=invocation.workdir).to_json(), "whole_sweep"
        )


@command("list")
def list_sweeps(invocation: Invocation) -> None:
    """List the sweeps in the work folder."""
    from routetune.api.list_sweeps import list_sweeps

    invocation.report(list_sweeps(workdir=invocation.workdir), "sweeps")


@command()
@click.argument("sweeps", metavar="SWEEP...", nargs=-1)
def remove(invocation: Invocation, sweeps: tuple[str, ...]) -> None:
    """Remove sweeps, and the files that only they use."""
    invocation.report(routetune.remove(*sweeps, workdir=invocation.workdir), "removed")


@command()
@click.option("--older-than", metavar="TIME", help="Also remove sweeps last run so long ago: 30d.")
@click.option("--dry-run", is_flag=True, help="Say what would go, and delete nothing.")
def clean(invocation: Invocation, **options: Any) -> None:
    """Delete the files that no sweep uses."""
    invocation.report(routetune.clean(workdir=invocation.workdir, **options), "removed")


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
@click.option(
    "--self-test",
    is_flag=True,
    help="Also build, gate, time and export a test model, and write a report to attach to a bug.",
)
@click.option("-o", "--output", metavar="FILE", help=f"The report (default {_REPORT}).")
@flags("backend", "device")
def doctor(invocation: Invocation, self_test: bool, output: str | None, **where: Any) -> int:
    """Say which back ends work here, and what the others lack."""
    if self_test:
        from routetune.api.self_test import self_test as run

        document = run(output or _REPORT, on_progress=invocation.on_progress, **where)
        is_well = document["self_test"]["passed"]
    elif output or any(where.values()):
        raise ConfigError(
            "--output, --backend and --device are for the self-test. Add --self-test."
        )
    else:
        from routetune.api.doctor import doctor

        document = doctor()
        is_well = document["auto"] is not None
    invocation.report(document, "diagnosis")
    return 0 if is_well else 1
