"""Runs one queued sweep: `python -m routetune.service.runner PARENT WORKDIR SWEEP`.

It writes its progress to stdout, and then the message of any error.
"""

import signal
import sys

from routetune.api.resume import resume
from routetune.configs.errors import InputError, MachineError
from routetune.service import messages
from routetune.service.leftovers import upload_of
from routetune.storage.folder import WorkFolder
from routetune.workers.child import die_with


def _write(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def main(parent: str, workdir: str, sweep: str) -> None:
    """Carry the sweep on, under the limits that its last request gave."""
    die_with(int(parent))
    # Unwinding, unlike a kill, does not count against the trials that are under way.
    signal.signal(signal.SIGTERM, lambda *details: sys.exit(128 + signal.SIGTERM))
    try:
        folder = WorkFolder.at(workdir)
        with folder.ledger() as ledger:
            upload = upload_of(ledger.sweep(sweep), folder)
        limits = messages.read_limits(upload) if upload else messages.Limits()
        resume(
            sweep,
            workdir=workdir,
            budget=limits.budget_s,
            max_trials=limits.max_trials,
            on_progress=lambda progress: _write(messages.progress_line(progress)),
        )
    except (InputError, MachineError) as error:
        _write(str(error).encode(errors="replace"))
        sys.exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
