"""The commands that take a winner to production."""

from typing import Any

import click

import routetune
from routetune.cli.command import Invocation, command, server_option, sweep_argument
from routetune.cli.flags import flags
from routetune.configs.errors import ConfigError, NoWinnerError


@command()
@sweep_argument
@click.option("-o", "--output", metavar="PATH", required=True, help="The file or folder to write.")
@click.option(
    "--format", metavar="NAME", default="engine", help="engine (default), onnx, bundle or triton."
)
@click.option("--trial", type=click.IntRange(0), help="One that passed, in place of the winner.")
@server_option
def export(
    invocation: Invocation, sweep: str | None, output: str, format: str, trial: int | None
) -> None:
    """Write the winner out."""
    from routetune.api.export import write_out
    from routetune.session.targets import file_target

    if client := invocation.client():
        if trial is not None:
            raise ConfigError("A server gives only the winner. Use --trial in its work folder.")
        path = file_target(output)
        client.download(sweep, format, path)
        invocation.report({"path": str(path)}, "written")
    else:
        invocation.report(write_out(sweep, output, format, trial, invocation.workdir), "exported")


@command()
@click.argument("bundle")
@click.option("--model", metavar="FILE", help="Also check that it was made from this model.")
@flags("device")
@click.option("--plugin", "plugins", metavar="LIBRARY", multiple=True, help="Those of its sweep.")
@click.option("--metric", metavar="MODULE:FUNCTION", help="If one of your own gated it.")
@click.option(
    "--allow", metavar="KIND", multiple=True, help="Accept another runtime, device or driver."
)
@click.option("--tolerance", metavar="PERCENT", help="Also fail if it is this much slower, as 5%.")
def verify(invocation: Invocation, bundle: str, **options: Any) -> None:
    """Check a bundle on this machine. Exit 3 if it fails."""
    try:
        invocation.report(routetune.verify(bundle, **options), "verified")
    except routetune.BundleError as error:
        if invocation.as_json:
            invocation.report({"schema": 1, "verified": False, "faults": error.faults}, "")
        raise NoWinnerError(error) from None


@command()
@sweep_argument
def recheck(invocation: Invocation, sweep: str | None) -> int:
    """After an upgrade, see whether the winner still wins. Exit 3 if not."""
    result = routetune.recheck(sweep, **invocation.keywords)
    invocation.report(result.to_json(), "rechecked")
    return 0 if result.still_wins else 3


@command()
@sweep_argument
@click.option("-o", "--output", metavar="PATH", default="report.html", help="Default: report.html.")
@click.option("--format", metavar="NAME", help="html, md or csv. By default, as the path ends.")
def report(invocation: Invocation, sweep: str | None, **options: Any) -> None:
    """Write a sweep's evidence as one file."""
    path = routetune.write_report(sweep, workdir=invocation.workdir, **options)
    invocation.report({"path": str(path)}, "written")
