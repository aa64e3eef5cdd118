"""Sweep every node case of the onnx package on the CPU, and count how the sweeps end."""

import argparse
import sys
import tempfile
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from common import print_table, save

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from support.forker import shared_forker
from support.onnx_cases import cases, outcome


def one(index):
    with tempfile.TemporaryDirectory() as folder:
        try:
            return outcome(cases()[index], Path(folder))
        except AssertionError:
            return "wrong export", traceback.format_exc()
        except Exception:
            return "traceback", traceback.format_exc()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every", type=int, default=1, help="take only every Nth case")
    parser.add_argument("--save", help="write each case's outcome here")
    arguments = parser.parse_args()
    chosen = range(0, len(cases()), arguments.every)
    with shared_forker(), ProcessPoolExecutor() as pool:
        results = dict(zip((cases()[i].name for i in chosen), pool.map(one, chosen), strict=True))
    save(arguments.save, results)
    counts = Counter(ending for ending, _ in results.values())
    endings = ["winner", "refused", "none eligible", "traceback", "wrong export"]
    print_table(["Cases", *endings], [[len(results), *(counts[ending] for ending in endings)]])


if __name__ == "__main__":
    main()
