"""On the CPU: a model in parts on a list of requests, beside the same requests one at a time.

python benchmarks/parts_batch_cpu.py t5.bundle texts.txt
python benchmarks/parts_batch_cpu.py whisper.bundle clips/
"""

import argparse
import statistics
import time
from pathlib import Path

import routetune

ROUNDS = 5


def timed(call):
    started = time.perf_counter()
    return call(), time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle")
    parser.add_argument("inputs", type=Path)
    arguments = parser.parse_args()
    source = arguments.inputs
    items = sorted(source.glob("*.wav")) if source.is_dir() else source.read_text().splitlines()
    ratios = []
    with routetune.load(arguments.bundle) as engine:
        call = getattr(engine, engine.task)
        engine.warm_up()
        for _ in range(ROUNDS):
            alone, alone_s = timed(lambda: [call(each) for each in items])
            together, together_s = timed(lambda: call(items))
            ratios.append(alone_s / together_s)
    same = sum(one == other for one, other in zip(alone, together, strict=True))
    print(
        f"{len(items) / together_s:.1f} requests a second as a list, "
        f"{statistics.median(ratios):.2f} times the rate one at a time. "
        f"{same} of {len(items)} answers are the same."
    )


if __name__ == "__main__":
    main()
