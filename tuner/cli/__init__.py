"""The `tune` command. Only this package prints.

Commands import their verbs as they run, as `routetune.sweep` and the like do, so that `--help`
loads nothing but click.
"""

# Importing a module adds its commands to `main`.
from routetune.cli import (  # noqa: F401
    compatible,
    explaining,
    generating,
    reporting,
    running,
    serving,
    shipping,
)
from routetune.cli.command import main as main
