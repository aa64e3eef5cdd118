"""Find the fastest engine that is still correct. docs/commands.md describes this API."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from routetune.api.clean import clean as clean
    from routetune.api.compare import compare as compare
    from routetune.api.explain import explain as explain
    from routetune.api.export import export as export
    from routetune.api.profile import profile as profile
    from routetune.api.recheck import recheck as recheck
    from routetune.api.refine import refine as refine
    from routetune.api.remove import remove as remove
    from routetune.api.result import SweepResult as SweepResult
    from routetune.api.resume import resume as resume
    from routetune.api.select import select as select
    from routetune.api.show import show as show
    from routetune.api.sweep import sweep as sweep
    from routetune.api.verify import verify as verify
    from routetune.configs.errors import InputError as InputError
    from routetune.configs.errors import MachineError as MachineError
    from routetune.configs.errors import NoWinnerError as NoWinnerError
    from routetune.report.forms import write_report as write_report
    from routetune.runtime.engine import load as load
    from routetune.search.listening import Progress as Progress
    from routetune.storage.errors import BundleError as BundleError
    from routetune.storage.trial_record import Trial as Trial

__version__ = "0.2.0"

# Loaded on first use, so that importing a lower package, or asking for help, stays cheap.
_HOMES = {
    "sweep": "api.sweep",
    "resume": "api.resume",
    "show": "api.show",
    "compare": "api.compare",
    "select": "api.select",
    "profile": "api.profile",
    "explain": "api.explain",
    "refine": "api.refine",
    "export": "api.export",
    "load": "runtime.engine",
    "verify": "api.verify",
    "recheck": "api.recheck",
    "remove": "api.remove",
    "clean": "api.clean",
    "write_report": "report.forms",
    "BundleError": "storage.errors",
    "SweepResult": "api.result",
    "Trial": "storage.trial_record",
    "Progress": "search.listening",
    "InputError": "configs.errors",
    "MachineError": "configs.errors",
    "NoWinnerError": "configs.errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'routetune' has no attribute {name!r}")
    return getattr(import_module(f"routetune.{_HOMES[name]}"), name)
