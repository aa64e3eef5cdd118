"""What the server adds to a lone request: one embedding, or a chat's first token.

    python serving/overhead.py embedder.bundle chat.bundle

Each text goes to the server and to the plain call in this process, in random order, each after a
random pause. The figure is the median of the differences.
"""

import argparse
import asyncio
import random
import time
from pathlib import Path

import numpy as np
import uvloop
from clients import Connection, as_messages, texts, tune_serve

import routetune

PAUSE_S = 0.01
WARMING = 10


async def compare(bundle, count):
    rng = random.Random(0)
    with tune_serve(bundle) as server, routetune.load(bundle) as engine:
        engine.warm_up()
        connection, embeds = await Connection.to(server), engine.task == "embed"

        async def direct(text):
            engine.embed(text) if embeds else engine.chat(as_messages(text), max_new_tokens=1)

        async def served(text):
            answer = await (connection.embed(text) if embeds else connection.chat(text, 1))
            assert answer.status == 200

        times_ms = {direct: [], served: []}
        for text in texts(WARMING + count, 0):
            for ask in rng.sample(list(times_ms), 2):
                await asyncio.sleep(rng.expovariate(1 / PAUSE_S))
                began = time.perf_counter()
                await ask(text)
                times_ms[ask].append(1000 * (time.perf_counter() - began))
        connection.close()
    own, through = (np.array(each[WARMING:]) for each in times_ms.values())
    low, added, high = np.percentile(through - own, [25, 50, 75])
    print(
        f"{bundle.name} on {engine.manifest['machine']['hardware']}: {np.median(own):.2f} ms in "
        f"process, {np.median(through):.2f} served. It adds {added:.2f} ms (quartiles {low:.2f} "
        f"and {high:.2f})."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("bundles", nargs="+", type=Path)
    parser.add_argument("--requests", type=int, default=200)
    given = parser.parse_args()
    for bundle in given.bundles:
        uvloop.run(compare(bundle, given.requests))
