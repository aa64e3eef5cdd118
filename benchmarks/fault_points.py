"""Fails or kills each write, rename and commit of a small sweep, its exports and its removal."""

import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

from common import print_table


def main():
    command = [sys.executable, "-m", "support.fault_points", *sys.argv[1:]]
    tests = Path(__file__).parents[1] / "tests"
    printed = subprocess.run(command, cwd=tests, stdout=subprocess.PIPE, check=True).stdout
    results = [json.loads(line) for line in printed.splitlines()]
    by_command = defaultdict(list)
    for result in results:
        by_command[result["command"]].append(result)
    rows = [
        [name, sum(bool(r["struck"]) for r in own), sum(bool(r["violations"]) for r in own)]
        for name, own in [*sorted(by_command.items()), ("all", results)]
    ]
    print_table(["Command", "Faults struck", "That broke a promise"], rows)
    broken = [result for result in results if result["violations"]]
    for result in broken:
        print(json.dumps(result))
    sys.exit(bool(broken))


if __name__ == "__main__":
    main()
