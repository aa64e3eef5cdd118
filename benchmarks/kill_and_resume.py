"""Kill a sweep half-way with SIGKILL, resume it, and check that nothing was lost or built again.

Any further arguments go to `tune sweep`.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
from common import TUNE, route_text, tune, winner_of

import routetune


def finished(workdir):
    try:
        return [t for t in routetune.show(workdir=workdir).trials if t.status != "pending"]
    except routetune.InputError:  # The sweep is not in the ledger yet.
        return []


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--after", type=int, required=True, help="trials to finish first")
    own, arguments = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as workdir:
        sweep = subprocess.Popen([*TUNE, "sweep", *arguments, "--workdir", workdir])
        while len(finished(workdir)) < own.after:
            assert sweep.poll() is None, "the sweep ended before it could be killed"
            time.sleep(0.1)
        time.sleep(1)  # Into the next wave.
        workers = psutil.Process(sweep.pid).children(recursive=True)
        sweep.kill()
        sweep.wait()
        _, alive = psutil.wait_procs(workers, timeout=3)
        alive = [worker for worker in alive if worker.status() != psutil.STATUS_ZOMBIE]
        before = finished(workdir)
        stamps = {path: path.stat().st_mtime_ns for path in Path(workdir, "engines").iterdir()}
        result, seconds = tune("resume", "--workdir", workdir)
        after = {trial["id"]: trial for trial in result["trials"]}
        kept = sum(
            (after[t.id]["cost"], after[t.id]["status"]) == (t.cost, t.status) for t in before
        )
        engines = [Path(workdir, "engines", t.engine_sha256) for t in before if t.engine_sha256]
        rebuilt = sum(p.exists() and p.stat().st_mtime_ns != stamps[p] for p in engines)
    print(
        f"Killed with {len(before)} of {len(after)} trials done; "
        f"{len(alive)} of {len(workers)} workers outlived it."
    )
    print(
        f"Resumed in {seconds:.0f} s: {result['state']}, {kept} trials kept, {rebuilt} built again."
    )
    print(f"Winner {route_text(winner_of(result)['route'])}, {result['speedup']['estimate']:.2f}×")
    assert (result["state"], kept, rebuilt, alive) == ("complete", len(before), 0, [])


if __name__ == "__main__":
    main()
