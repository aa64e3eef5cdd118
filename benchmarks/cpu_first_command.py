"""The time and memory of a newcomer's first sweep, export included, once the model is downloaded.

python cpu_first_command.py sentences.txt [WORKDIR]
"""

import os
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from common import TUNE, print_table, route_text, tune, winner_of

from routetune.session.repository import cache_folder

MODEL = "hf:sentence-transformers/all-MiniLM-L6-v2"


def watched(command, environment):
    """Return its seconds, and the peak sum of its processes' resident sizes."""
    started, peak = time.perf_counter(), 0
    process = psutil.Popen(command, env=environment)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(p.memory_info().rss for p in (process, *process.children(True))))
        time.sleep(0.25)
    if process.returncode:
        sys.exit(process.returncode)
    return time.perf_counter() - started, peak


def main(sentences, workdir=None):
    with tempfile.TemporaryDirectory() as scratch:
        # A cache that has the downloads, and no export. It outlives the run if the sweep does.
        workdir = Path(workdir or Path(scratch, "work")).absolute()
        cache = workdir.with_name(f"{workdir.name}-cache")
        (cache / "routetune").mkdir(parents=True)
        (cache / "routetune/hub").symlink_to(cache_folder() / "hub")
        options = ["--inputs", sentences, "--score", "cosine", "--min-score", "0.99"]
        command = [*TUNE, "sweep", MODEL, *options, "--workdir", str(workdir)]
        seconds, peak = watched(command, os.environ | {"XDG_CACHE_HOME": str(cache)})
        sweep, _ = tune("show", "--workdir", workdir)
    winner, gain = route_text(winner_of(sweep)["route"]), sweep["speedup"]["estimate"]
    row = [f"{seconds:.0f}", f"{peak / 1e9:.2f}", len(sweep["trials"]), winner, f"{gain:.2f}×"]
    print_table(["Seconds", "Peak GB", "Trials", "Winner", "Speed-up"], [row])


if __name__ == "__main__":
    main(*sys.argv[1:])
