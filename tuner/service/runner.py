"""Runs one queued sweep: `python -m routetune.service.runner PARENT WORKDIR SWEEP`."""

import signal
import sys

from routetune.api.resume import resume
from routetune.configs.errors import InputError, MachineError
from routetune.workers.child import die_with

if __name__ == "__main__":
    parent, workdir, sweep = sys.argv[1:]
    die_with(int(parent))
    # Unwinding, unlike a kill, does not count against the trials that are under way.
    signal.signal(signal.SIGTERM, lambda *details: sys.exit(128 + signal.SIGTERM))
    try:
        resume(sweep, workdir=workdir)
    except (InputError, MachineError) as error:
        sys.stdout.buffer.write(str(error).encode(errors="replace"))
        sys.exit(1)
