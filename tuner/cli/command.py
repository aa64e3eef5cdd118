"""What every command shares: its common flags, its output, and its exit codes."""

import atexit
import functools
import gc
import io
import json
import os
import shlex
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

import click

from routetune import __version__
from routetune.api.wording import printable
from routetune.configs.disk import machine_fault
from routetune.configs.errors import InputError, MachineError, NoWinnerError

if TYPE_CHECKING:
    from routetune.search.listening import Progress
    from routetune.service.client import Client

Document = dict[str, Any]
_DEFAULT_WORKDIR = ".tune"

sweep_argument = click.argument("sweep", required=False)
# Its value goes into the Invocation.
server_option = click.option("--server", metavar="URL", help="A `tune serve` to use.")


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="routetune")
def main() -> None:
    """Find the fastest engine for an ONNX model that is still correct.

    \b
    tune sweep model.onnx
    tune export -o best.plan
    """


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Put around an import that needs an optional package."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"This needs {error.name}. In routetune's folder, run pip install '.[{extra}]'."
        ) from None


class _Terminated(KeyboardInterrupt):
    """SIGTERM, which unwinds as Ctrl-C does."""


@dataclass
class Invocation:
    """One run of a command: where it works, and how it reports."""

    workdir: str
    as_json: bool
    server: str | None = None
    sweep: str | None = None
    """The sweep that is under way, once it is known."""
    _display: Any = None

    @property
    def keywords(self) -> dict[str, Any]:
        """The arguments that every verb takes which builds or times engines."""
        return {"workdir": self.workdir, "on_progress": self.on_progress}

    def client(self) -> "Client | None":
        if self.server is None:
            return None
        with needing("serve"):
            from routetune.service.client import Client
        return Client(self.server)

    def on_progress(self, progress: "Progress") -> None:
        from routetune.cli.live import display

        self.sweep = progress.sweep or self.sweep
        self._display = self._display or display(holds_notes=not self.as_json)
        self._display.update(progress)

    def end_progress(self, notes_to_follow: Sequence[str] = ()) -> None:
        if self._display:
            self._display.close(notes_to_follow)
            self._display = None

    def report(self, document: Document, view: str) -> None:
        """Print the document as JSON, or through the function of that name in `views`."""
        self.end_progress(document.get("notes", ()))
        if self.as_json:
            click.echo(json.dumps(document, allow_nan=False))
        else:
            from routetune.cli import views

            getattr(views, view)(document, self.command_line)

    def command_line(self, *words: str) -> str:
        """A command that the user can paste."""
        where = []
        if self.server:
            where = ["--server", self.server]
        elif self.workdir != _DEFAULT_WORKDIR:
            where = ["--workdir", self.workdir]
        return shlex.join(["tune", *words, *where])


def command(
    name: str | None = None, **settings: Any
) -> Callable[[Callable[..., int | None]], click.Command]:
    """Add a function to `main`. It takes an Invocation first, and may return an exit code."""

    def decorate(function: Callable[..., int | None]) -> click.Command:
        @functools.wraps(function)
        def guarded(workdir: str, as_json: bool, **arguments: Any) -> None:
            invocation = Invocation(workdir, as_json, arguments.pop("server", None))
            _collect_garbage_rarely()
            signal.signal(signal.SIGTERM, _terminate)
            if signal.getsignal(signal.SIGINT) is signal.SIG_DFL:
                signal.signal(signal.SIGINT, signal.default_int_handler)
            if isinstance(sys.stdout, io.TextIOWrapper):  # Not every terminal can show every name.
                sys.stdout.reconfigure(errors="backslashreplace")
            try:
                try:
                    code = function(invocation, **arguments)
                finally:
                    invocation.end_progress()
            except (Exception, KeyboardInterrupt) as error:
                _exit_for(error, invocation)
            sys.exit(code or 0)

        made: click.Command = main.command(name, **settings)(guarded)
        made.params += [
            click.Option(
                ["--workdir"],
                metavar="DIR",
                default=_DEFAULT_WORKDIR,
                help="The work folder (default .tune).",
            ),
            click.Option(["--json", "as_json"], is_flag=True, help="Print one JSON document."),
        ]
        return made

    return decorate


def _collect_garbage_rarely() -> None:
    """Imports and ledgers make many objects that last. Scanning them takes a fifth of a command."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def _terminate(number: int, frame: object) -> NoReturn:
    raise _Terminated


def _exit_for(error: BaseException, invocation: Invocation) -> NoReturn:
    if isinstance(error, BrokenPipeError):  # The reader left, as `head` does.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)
    if isinstance(error, KeyboardInterrupt):
        code = 143 if isinstance(error, _Terminated) else 130
        message = "Interrupted. Run the same command to start again."
        if invocation.sweep:
            resume = invocation.command_line("resume", invocation.sweep)
            safe = "It goes on at the server." if invocation.server else "Finished trials are safe."
            message = f"Interrupted. {safe} Carry on with: {resume}"
    else:
        if isinstance(error, OSError):
            error = machine_fault(error, error.filename or invocation.workdir) or error
        codes = ((InputError, 2), (NoWinnerError, 3), (MachineError, 1))
        code = next((code for kind, code in codes if isinstance(error, kind)), 0)
        if not code:
            raise error
        message = f"Error: {error}"
    click.echo("\n".join(map(printable, message.split("\n"))), err=True)
    sys.exit(code)
