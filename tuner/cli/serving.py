"""The command that starts either server."""

import gc
import sys
from collections.abc import Mapping
from typing import Any

import click

from routetune.cli.command import Invocation, command, needing
from routetune.cli.flags import flags
from routetune.configs import values
from routetune.configs.errors import ConfigError
from routetune.serving import listening
from routetune.serving.limits import Limits

_SERVICE_LIMITS = {"upload_bytes": 16 << 30, "queue": 100}
LIMITS = {
    "max_upload": ("upload_bytes", values.size_bytes),
    "max_queue": ("queue", values.integer(1)),
    "max_text": ("text_bytes", values.size_bytes),
    "max_items": ("items", values.integer(1)),
    "max_pixels": ("pixels", values.integer(1)),
    "max_audio": ("audio_s", values.duration_s),
}


@command()
@click.argument("bundles", metavar="[BUNDLE]...", nargs=-1)
@click.option(
    "--host", metavar="HOST", default="127.0.0.1", help="Default: 127.0.0.1, this machine."
)
@click.option("--port", type=click.IntRange(0, 65535), default=8000, help="Default: 8000.")
@click.option(
    "--max-upload", metavar="SIZE", help="Of a request's body (64MiB; for sweeps, 16GiB)."
)
@click.option(
    "--max-queue", metavar="N", help="Requests under way for each model (256), or sweeps (100)."
)
@click.option("--max-text", metavar="SIZE", help="Of a body that holds texts (4MiB).")
@click.option("--max-items", metavar="N", help="Texts, rows or answers in a request (2048).")
@click.option("--max-pixels", metavar="N", help="Of an image (50000000).")
@click.option("--max-audio", metavar="TIME", help="Of a clip (10m).")
@flags("device")
@click.option("--plugin", metavar="LIBRARY", multiple=True, help="Those of the bundles' sweeps.")
@click.option(
    "--allow", metavar="KIND", multiple=True, help="Accept another runtime, device or driver."
)
def serve(
    invocation: Invocation, bundles: tuple[str, ...], host: str, port: int, **options: Any
) -> None:
    """Serve bundles over HTTP or, with none, take sweeps.

    Each model is named by its file's stem. The token is ROUTETUNE_TOKEN, or a new one.
    """
    given = {name: value for name, value in options.items() if value not in (None, ())}
    if not bundles and (misplaced := given.keys() - {"max_upload", "max_queue"}):
        raise ConfigError(
            f"{_flag(min(misplaced))} is for serving bundles. Name one, or leave it out."
        )
    limits: dict[str, Any] = {
        field: values.for_flag(_flag(name), parse, given[name])
        for name, (field, parse) in LIMITS.items()
        if name in given
    }
    token, is_new = listening.take_token()

    def announce(url: str, models: Mapping[str, str] | None = None) -> None:
        gc.freeze()  # What is loaded stays. Requests' garbage is collected at Python's usual pace.
        gc.set_threshold(700)
        document = {"url": url, "token": token if is_new else None}
        invocation.report(document | ({"models": models} if models else {}), "serving")
        sys.stdout.flush()

    if bundles:
        with needing("serve"):
            from routetune.serving import app, site
        loading = {
            "device": options["device"],
            "plugins": options["plugin"],
            "allow": options["allow"],
        }
        app.serve(bundles, site.Site(token, Limits(**limits)), host, port, announce, **loading)
    else:
        from routetune.storage.folder import WorkFolder

        with needing("serve"):
            from routetune.service import app as service
        folder, limits = WorkFolder.at(invocation.workdir), _SERVICE_LIMITS | limits
        application = service.application(folder, token, limits["upload_bytes"], limits["queue"])
        service.serve(application, folder, host, port, announce)


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
