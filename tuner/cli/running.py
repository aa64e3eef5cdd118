"""The commands that build and time engines."""

from typing import TYPE_CHECKING, Any

import click

import routetune
from routetune.cli.command import Document, Invocation, command, server_option, sweep_argument
from routetune.cli.flags import flags
from routetune.configs.errors import ConfigError
from routetune.configs.options import OPTIONS

if TYPE_CHECKING:
    from routetune.service.client import Client


_LIMITS = ("budget", "max_trials", "trial_timeout", "jobs", "ray")


def conclude(invocation: Invocation, document: Document) -> int:
    """Print a sweep, and return the exit code that it calls for."""
    invocation.report(document, "sweep")
    return 3 if document["winner"] is None else 0


def _follow(invocation: Invocation, client: "Client", document: Document) -> int:
    invocation.sweep = document["sweep"]
    return conclude(invocation, client.follow(document, invocation.on_progress))


@command()
@click.argument("model", required=False)
@click.option(
    "--config", metavar="FILE", help="A TOML sweep file, or a preset's name. Flags override it."
)
@flags(*(name for name in OPTIONS if name != "model"))
@server_option
@click.option("--dry-run", is_flag=True, help="List the routes, and build nothing.")
def sweep(invocation: Invocation, config: str | None, dry_run: bool, **options: Any) -> int:
    """Find the fastest engine that passes the gate."""
    from routetune.api.dry_run import dry_run as list_routes
    from routetune.api.sweep import start
    from routetune.configs.settings import make_settings
    from routetune.storage.folder import WorkFolder

    settings = make_settings(config, options)
    if dry_run:
        invocation.report(list_routes(settings), "plan")
        return 0
    if client := invocation.client():
        return _follow(invocation, client, client.submit(settings))
    folder = WorkFolder.at(invocation.workdir)
    return conclude(invocation, start(settings, folder, invocation.on_progress).to_json())


@command()
@sweep_argument
@flags(*_LIMITS)
@server_option
def resume(invocation: Invocation, sweep: str | None, **limits: Any) -> int:
    """Carry on a sweep that was interrupted or stopped."""
    if client := invocation.client():
        if any(limits[name] for name in ("trial_timeout", "jobs", "ray")):
            raise ConfigError("With --server, only --budget and --max-trials can be changed.")
        return _follow(invocation, client, client.resume(sweep, limits))
    result = routetune.resume(sweep, **invocation.keywords, **limits)
    return conclude(invocation, result.to_json())


@command()
@sweep_argument
@flags("threshold", "max_drop", "min_score")
def select(invocation: Invocation, sweep: str | None, **bounds: Any) -> int:
    """Choose the winner again, under another threshold or bound on its score."""
    result = routetune.select(sweep, **invocation.keywords, **bounds)
    return conclude(invocation, result.to_json())


@command()
@sweep_argument
@click.option("--against", metavar="ROUTE", default="default", help="Such as precision=fp16.")
@click.option("--baseline", metavar="SWEEP|BUNDLE", help="Exit 3 if the winner is worse than this.")
@click.option("--tolerance", metavar="SHARE", help="How much slower it may be (default 5%).")
def compare(invocation: Invocation, sweep: str | None, **options: Any) -> int:
    """Time the winner again, beside another route or an earlier winner."""
    result = routetune.compare(sweep, **invocation.keywords, **options)
    invocation.report(result.to_json(), "comparison")
    return 3 if result.regressions else 0


@command()
@sweep_argument
def profile(invocation: Invocation, sweep: str | None) -> None:
    """Time each layer of the winner and of the default route."""
    result = routetune.profile(sweep, **invocation.keywords)
    invocation.report(result.to_json(), "breakdown")


@command()
@flags("backend", "device")
def demo(invocation: Invocation, **options: Any) -> int:
    """Tune a small generated ResNet-18."""
    from routetune.api.demo import demo

    result = demo(invocation.workdir, invocation.on_progress, **options)
    return conclude(invocation, result.to_json())
