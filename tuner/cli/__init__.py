"""The `tune` command. Only this package prints.

Commands import their verbs as they run, so that `--help` loads nothing but click.
"""

import click

from routetune import __version__
from routetune.cli import compatible, explaining, generating, reporting, running, shipping


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="routetune")
def main() -> None:
    """Find the fastest engine for an ONNX model that is still correct.

    \b
    tune sweep model.onnx
    tune export -o best.plan
    """


for _command in (
    *running.COMMANDS,
    *reporting.COMMANDS,
    *explaining.COMMANDS,
    *shipping.COMMANDS,
    *generating.COMMANDS,
    *compatible.COMMANDS,
):
    main.add_command(_command)
