"""The commands for those who come from trtexec."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from routetune.api.wording import printable
from routetune.cli.command import Invocation, command
from routetune.cli.flags import flags
from routetune.cli.running import conclude
from routetune.configs.errors import ConfigError, suggest

if TYPE_CHECKING:
    from routetune.search.listening import Progress


@command(context_settings={"ignore_unknown_options": True})
@click.argument("flags", nargs=-1, type=click.UNPROCESSED)
@flags("backend", "trial_timeout", "jobs")
def trtexec(invocation: Invocation, flags: tuple[str, ...], **options: Any) -> int:
    """Run a trtexec command line, such as --onnx=model.onnx --fp16 --saveEngine=model.plan.

    Each of trtexec's flags is honoured, noted, or refused with the reason: docs/trtexec.md lists
    them. The options below may be added.
    """
    from routetune.api.dry_run import dry_run
    from routetune.api.knobs import knobs
    from routetune.api.trtexec import trtexec
    from routetune.api.trtexec_settings import settings_for
    from routetune.configs.settings import make_settings
    from routetune.formats.trtexec_flags import parse
    from routetune.storage.folder import WorkFolder

    line = parse(flags)
    if "helpBuildRoute" in line.flags:
        document = knobs(make_settings(None, options))
        invocation.report(_only(document, line.flags["helpBuildRoute"]), "knobs")
    elif "dryRun" in line.flags:
        with tempfile.TemporaryDirectory() as scratch:
            document = dry_run(settings_for(line, options, WorkFolder.at(scratch)))
        invocation.report(document, "plan")
    else:
        workdir = Path(invocation.workdir).expanduser().absolute()

        def on_progress(progress: "Progress") -> None:
            if "verbose" in line.flags and progress.sweep and progress.finished:
                _echo_log(WorkFolder.at(workdir).log(progress.sweep, progress.finished.id))
            invocation.on_progress(progress)

        return conclude(invocation, trtexec(line, options, workdir, on_progress).to_json())
    return 0


def _echo_log(path: Path) -> None:
    if path.is_file():
        for each in path.read_text("utf-8", errors="replace").splitlines():
            click.echo(printable(each), err=True)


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
    invocation.report(result.to_json(), "whole_sweep")
