"""The commands that build and time engines."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from routetune.cli.command import (
    F,
    Invocation,
    backend_option,
    command,
    device_option,
    server_option,
    sweep_argument,
)
from routetune.configs.errors import ConfigError

if TYPE_CHECKING:
    from routetune.service.client import Client
    from routetune.verbs.results import SweepResult


def _limits(function: F) -> F:
    for flag, metavar, help in (
        ("--jobs", "N", "Workers at once. By default, from cores and free memory."),
        ("--trial-timeout", "TIME", "For each build or run (default 10m)."),
        ("--max-trials", "N", "Stop after this many trials, the default route's included."),
        ("--budget", "TIME", "Time for this command, finals included, such as 10m."),
    ):
        function = click.option(flag, metavar=metavar, help=help)(function)
    help = "Run trials on a Ray cluster: by default, a local one."
    function = click.option(
        "--ray", metavar="[ADDRESS]", is_flag=False, flag_value="local", help=help
    )(function)
    return server_option(function)


def conclude(invocation: Invocation, result: "SweepResult") -> int:
    invocation.report(result.to_json(), "sweep")
    return 0 if result.winner else 3


def _follow(invocation: Invocation, client: "Client", document: dict[str, Any]) -> int:
    invocation.sweep = document["sweep"]
    invocation.report(document := client.follow(document, invocation.on_progress), "sweep")
    return 3 if document["winner"] is None else 0


@command()
@click.argument("model", required=False)
@click.option(
    "--routes",
    metavar="EXPR",
    help='Such as "fusion×precision". By default, all that suits the model.',
)
@click.option("--routes-file", metavar="FILE", help="Read the expression from a file.")
@click.option(
    "--config", metavar="FILE", help="A TOML sweep file, or a preset's name. Flags override it."
)
@backend_option
@device_option
@click.option(
    "--search", metavar="NAME", help="auto (default), full, fast, mixed, mixed-fast or tpe."
)
@click.option("--shapes", metavar="SHAPES", multiple=True, help="Such as x:8x3x224x224,mask:8x128.")
@click.option(
    "--min-shapes", metavar="SHAPES", multiple=True, help="The smallest that the engine must take."
)
@click.option(
    "--opt-shapes", metavar="SHAPES", multiple=True, help="Those to time. The same as --shapes."
)
@click.option(
    "--max-shapes", metavar="SHAPES", multiple=True, help="The largest that the engine must take."
)
@click.option("--dim", metavar="NAME=SIZES", multiple=True, help="Such as batch=1,8,32 or seq=128.")
@click.option("--profile", metavar="SPEC", multiple=True, help='One of a mix: "batch=8 weight=3".')
@click.option("--prompt-tokens", metavar="N", help="For a decoder (default 64).")
@click.option("--new-tokens", metavar="N", help="For a decoder (default 64).")
@click.option("--plugin", metavar="LIBRARY", multiple=True, help="Custom operators to load.")
@click.option(
    "--inputs",
    metavar="SOURCE",
    multiple=True,
    help="An .npz, .npy, .bin or .json; a folder; name:file,…; or module:function.",
)
@click.option("--reference", metavar="SOURCE", multiple=True, help="The expected outputs.")
@click.option("--calibration", metavar="SOURCE", multiple=True, help="Samples for int8 and fp8.")
@click.option(
    "--metric",
    metavar="[OUTPUT=]NAME",
    multiple=True,
    help="rel (default), l0, l1, l2, lInf, cos, top1, topk, kl or module:function.",
)
@click.option(
    "--threshold",
    metavar="[OUTPUT=]T",
    multiple=True,
    help="A loss must be under this (default 0.01).",
)
@click.option(
    "--mismatch-rate",
    metavar="[OUTPUT=]R",
    multiple=True,
    help="The share of integers that may differ (default 0).",
)
@click.option("--top-k", metavar="K", help="For the topk metric (default 5).")
@click.option("--class-axis", metavar="N", help="For top1, topk and kl (default: the last).")
@click.option("--atol", metavar="T", help="For the l0 metric (default 1e-5).")
@click.option("--rtol", metavar="T", help="For the l0 metric (default 1e-5).")
@click.option("--objective", metavar="NAME", help="latency (default), p99 or throughput.")
@click.option("--max-latency", metavar="TIME", help="A bound on p99, such as 5ms.")
@click.option("--max-memory", metavar="SIZE", help="A bound on device memory, such as 2GiB.")
@_limits
@click.option("--seed", metavar="N", help="For generated inputs and the search (default 0).")
@click.option("--keep-engines", is_flag=True, default=None, help="Keep the losers' engines too.")
@click.option("--dry-run", is_flag=True, help="List the routes, and build nothing.")
def sweep(invocation: Invocation, config: str | None, dry_run: bool, **given: Any) -> int:
    """Find the fastest engine that passes the gate."""
    from routetune.configs.settings import make_settings
    from routetune.storage.folder import WorkFolder
    from routetune.verbs import planning, sweeping

    settings = make_settings(config, {key: value for key, value in given.items() if value != ()})
    if dry_run:
        invocation.report(planning.dry_run(settings), "plan")
        return 0
    if client := invocation.client():
        return _follow(invocation, client, client.submit(settings))
    folder = WorkFolder.at(invocation.workdir)
    return conclude(invocation, sweeping.start(settings, folder, invocation.on_progress))


@command()
@sweep_argument
@_limits
def resume(invocation: Invocation, sweep: str | None, **limits: Any) -> int:
    """Carry on a sweep that was interrupted or stopped."""
    from routetune.verbs import sweeping

    if client := invocation.client():
        if any(limits.values()):
            raise ConfigError("A server resumes a sweep with its own limits. Give only --server.")
        return _follow(invocation, client, client.resume(sweep))
    result = sweeping.resume(
        sweep, workdir=invocation.workdir, on_progress=invocation.on_progress, **limits
    )
    return conclude(invocation, result)


@command()
@sweep_argument
@click.option(
    "--threshold",
    metavar="[OUTPUT=]T",
    multiple=True,
    required=True,
    help="A loss must be under this.",
)
def select(invocation: Invocation, sweep: str | None, threshold: tuple[str, ...]) -> int:
    """Choose the winner again, under another threshold."""
    from routetune.verbs import selecting

    result = selecting.select(
        sweep, threshold=threshold, workdir=invocation.workdir, on_progress=invocation.on_progress
    )
    return conclude(invocation, result)


@command()
@sweep_argument
@click.option("--against", metavar="ROUTE", default="default", help="Such as precision=fp16.")
def compare(invocation: Invocation, sweep: str | None, against: str) -> None:
    """Time the winner again, beside the default route or another."""
    from routetune.verbs import comparing

    result = comparing.compare(
        sweep, against=against, workdir=invocation.workdir, on_progress=invocation.on_progress
    )
    invocation.report(result.to_json(), "comparison")


@command()
@sweep_argument
def profile(invocation: Invocation, sweep: str | None) -> None:
    """Time each layer of the winner and of the default route."""
    from routetune.verbs import profiling

    result = profiling.profile(
        sweep, workdir=invocation.workdir, on_progress=invocation.on_progress
    )
    invocation.report(result.to_json(), "breakdown")


@command()
@backend_option
@device_option
def demo(invocation: Invocation, **options: Any) -> int:
    """Tune a small generated ResNet-18."""
    from routetune.evaluators.model.demo import write_demo_model
    from routetune.storage.engines import replacing
    from routetune.verbs import sweeping

    model = Path(invocation.workdir, "demo-resnet18.onnx").expanduser()
    with replacing(model) as draft:
        write_demo_model(draft)
    result = sweeping.sweep(
        model, workdir=invocation.workdir, on_progress=invocation.on_progress, **options
    )
    return conclude(invocation, result)


COMMANDS = (sweep, resume, select, compare, profile, demo)
