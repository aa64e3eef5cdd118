"""The commands for those who come from trtexec."""

from pathlib import Path
from typing import Any

import click

from routetune.cli.command import Invocation, command
from routetune.cli.flags import flags
from routetune.cli.running import conclude
from routetune.configs.errors import ConfigError, suggest


@command(context_settings={"ignore_unknown_options": True})
@click.argument("flags", nargs=-1, type=click.UNPROCESSED)
@flags("backend")
def trtexec(invocation: Invocation, flags: tuple[str, ...], backend: str | None) -> int:
    """Run a trtexec tuning command line."""
    from routetune.api.dry_run import dry_run
    from routetune.api.knobs import knobs
    from routetune.api.trtexec import trtexec
    from routetune.configs.settings import make_settings
    from routetune.formats.trtexec_flags import parse

    line = parse(flags)
    if "helpBuildRoute" in line.flags:
        document = knobs(make_settings(None, {"backend": backend}))
        invocation.report(_only(document, line.flags["helpBuildRoute"]), "knobs")
    elif "dryRun" in line.flags:
        settings = make_settings(None, line.options | {"backend": backend})
        invocation.report(dry_run(settings), "plan")
    else:
        workdir = Path(invocation.workdir).expanduser().absolute()
        return conclude(invocation, trtexec(line, backend, workdir, invocation.on_progress))
    return 0


def _only(document: dict[str, Any], name: str) -> dict[str, Any]:
    found = [knob for knob in document["knobs"] if knob["name"].lstrip("-") == name.lstrip("-")]
    if name and not found:
        hint = suggest(name, (knob["name"] for knob in document["knobs"]))
        raise ConfigError(f"There is no knob '{name}' here.{hint} --helpBuildRoute lists them.")
    return document | {"knobs": found or document["knobs"]}


@command("import")
@click.argument("cache")
@click.option("--model", metavar="FILE", help="Where the model is now.")
@flags("backend", "device")
def import_cache(invocation: Invocation, cache: str, **options: Any) -> None:
    """Read a trtexec tuning cache, as history to measure again."""
    from routetune.api.import_cache import import_cache

    result = import_cache(cache, workdir=invocation.workdir, **options)
    invocation.report(result.to_json(), "sweep")


COMMANDS = (trtexec, import_cache)
