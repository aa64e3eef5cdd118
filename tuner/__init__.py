"""Find the fastest engine that is still correct. docs/python.md describes this API."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from routetune.configs.errors import InputError as InputError
    from routetune.configs.errors import MachineError as MachineError
    from routetune.report.forms import write_report as write_report
    from routetune.search.progress import Progress as Progress
    from routetune.storage.errors import BundleError as BundleError
    from routetune.storage.records import Trial as Trial
    from routetune.verbs.comparing import compare as compare
    from routetune.verbs.errors import NoWinnerError as NoWinnerError
    from routetune.verbs.exporting import export as export
    from routetune.verbs.loading import load as load
    from routetune.verbs.profiling import profile as profile
    from routetune.verbs.reading import show as show
    from routetune.verbs.rechecking import recheck as recheck
    from routetune.verbs.results import SweepResult as SweepResult
    from routetune.verbs.selecting import select as select
    from routetune.verbs.sweeping import resume as resume
    from routetune.verbs.sweeping import sweep as sweep
    from routetune.verbs.verifying import verify as verify

__version__ = "0.1.0"

# Loaded on first use, so that importing a lower package, or asking for help, stays cheap.
_HOMES = {
    "sweep": "verbs.sweeping",
    "resume": "verbs.sweeping",
    "show": "verbs.reading",
    "compare": "verbs.comparing",
    "select": "verbs.selecting",
    "profile": "verbs.profiling",
    "export": "verbs.exporting",
    "load": "verbs.loading",
    "verify": "verbs.verifying",
    "recheck": "verbs.rechecking",
    "write_report": "report.forms",
    "BundleError": "storage.errors",
    "SweepResult": "verbs.results",
    "Trial": "storage.records",
    "Progress": "search.progress",
    "InputError": "configs.errors",
    "MachineError": "configs.errors",
    "NoWinnerError": "verbs.errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'routetune' has no attribute {name!r}")
    return getattr(import_module(f"routetune.{_HOMES[name]}"), name)
