"""Runs one ticket: `python -m routetune.service.runner PARENT WORKDIR SWEEP BASELINE`.

It writes its progress to stdout, and then a comparison's outcome or the message of any error.
"""

import json
import signal
import sys

from routetune.api.compare import compare
from routetune.api.result import read
from routetune.api.resume import resume
from routetune.configs.errors import InputError, MachineError, NoWinnerError
from routetune.search.listening import Progress
from routetune.service import messages
from routetune.service.leftovers import upload_of
from routetune.storage.folder import WorkFolder
from routetune.workers.child import die_with


def _write(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def _tell(progress: Progress) -> None:
    _write(messages.progress_line(progress))


def _resume(folder: WorkFolder, sweep: str) -> None:
    """Carry the sweep on, under the limits that its last request gave."""
    with folder.ledger() as ledger:
        upload = upload_of(ledger.sweep(sweep), folder)
    limits = messages.read_limits(upload) if upload else messages.Limits()
    resume(
        sweep,
        workdir=folder.root,
        budget=limits.budget_s,
        max_trials=limits.max_trials,
        on_progress=_tell,
    )


def _compare(folder: WorkFolder, sweep: str, baseline: str) -> None:
    with folder.ledger() as ledger:
        earlier = read(folder, ledger, baseline)
    comparison = compare(sweep, baseline=earlier, workdir=folder.root, on_progress=_tell)
    _write(messages.OUTCOME + json.dumps(comparison.to_json()).encode() + b"\n")


def main(parent: str, workdir: str, sweep: str, baseline: str) -> None:
    """Run a sweep or, if `baseline` is not empty, a comparison."""
    die_with(int(parent))
    # Unwinding, unlike a kill, does not count against the trials that are under way.
    signal.signal(signal.SIGTERM, lambda *details: sys.exit(128 + signal.SIGTERM))
    folder = WorkFolder.at(workdir)
    try:
        if baseline:
            _compare(folder, sweep, baseline)
        else:
            _resume(folder, sweep)
    except (InputError, MachineError, NoWinnerError) as error:
        _write(str(error).encode(errors="replace"))
        sys.exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
