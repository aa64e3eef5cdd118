"""Ten minutes at twice the server's capacity, while a tenth of the clients hang up.

    python serving/overload.py embedder.bundle chat.bundle

Every other request must get a 429, or the answer that the bundle gives it alone in this process.
Arrivals are random and wait for no answer. Every few seconds, each model's are set to twice the
rate at which it has just been taking requests, so that it stays overloaded on a busy machine too.
"""

import argparse
import asyncio
import base64
import random
import sys
import time
from collections import Counter, deque
from pathlib import Path

import numpy as np
import uvloop
from clients import Connection, as_messages, texts, tune_serve

import routetune

TOKENS, QUEUE, WINDOW_S, HANGING_UP = 12, 32, 5, 0.1
# Between a vector in a batch and alone. Sums in another order round differently.
TOLERANCE = 1e-3


class Load:
    """One model's clients."""

    def __init__(self, bundle):
        with routetune.load(bundle) as engine:
            self.name, self.embeds = bundle.name, engine.task == "embed"
            self.right = {
                text: engine.embed(text)
                if self.embeds
                else engine.chat(as_messages(text), max_new_tokens=TOKENS).text
                for text in texts(200 if self.embeds else 24, 0)
            }
        self.rng = random.Random(0)
        self.outcomes = Counter()
        self.waits_s = deque([0.1], 100)
        self.per_s = 4.0

    def is_right(self, text, answer):
        if not self.embeds:
            return answer.reply()[0] == self.right[text]
        found = np.frombuffer(base64.b64decode(answer.json()["data"][0]["embedding"]), "<f4")
        return np.linalg.norm(found - self.right[text]) <= TOLERANCE * np.linalg.norm(found)

    async def client(self, server):
        text, leaves = self.rng.choice(list(self.right)), self.rng.random() < HANGING_UP
        patience_s = self.rng.uniform(0, np.median(self.waits_s)) if leaves else 600
        connection = await Connection.to(server)
        try:
            async with asyncio.timeout(patience_s):
                answer = await (
                    connection.embed(text) if self.embeds else connection.chat(text, TOKENS)
                )
        except TimeoutError:
            return "hung up" if leaves else "NO ANSWER"
        finally:
            connection.close()
        if answer.status != 200:
            return "429" if answer.status == 429 else f"STATUS {answer.status}"
        self.waits_s.append(time.perf_counter() - answer.sent)
        return "right" if self.is_right(text, answer) else "WRONG"

    async def run(self, server, seconds):
        async def counted():
            outcome = await self.client(server)
            self.outcomes[outcome] += 1

        due = began = time.perf_counter()
        async with asyncio.TaskGroup() as clients:
            while (window := time.perf_counter()) < began + seconds:
                sent, refused = 0, self.outcomes["429"]
                while due < window + WINDOW_S:
                    due += self.rng.expovariate(self.per_s)
                    await asyncio.sleep(due - time.perf_counter())
                    clients.create_task(counted())
                    sent += 1
                taken = sent - (self.outcomes["429"] - refused)
                self.per_s = max(2, 2 * taken / (time.perf_counter() - window))


async def watch_memory(server, seconds):
    """The median resident size in each tenth of the run, in MB."""
    sizes = []
    for _ in range(100):
        await asyncio.sleep(seconds / 100)
        sizes.append(server.process.memory_info().rss / 1e6)
    return np.median(np.reshape(sizes, (10, 10)), axis=1)


async def overload(bundles, seconds):
    loads = [Load(bundle) for bundle in bundles]
    with tune_serve(*bundles, "--max-queue", QUEUE) as server:
        runs = (load.run(server, seconds) for load in loads)
        sizes, *_ = await asyncio.gather(watch_memory(server, seconds), *runs)
    for load in loads:
        print(f"{load.name}: {dict(load.outcomes)}")
    print("MB in each tenth of the run:", " ".join(f"{size:.0f}" for size in sizes))
    is_flat = sizes[-1] <= 1.02 * sizes[2:5].max()
    return is_flat and all(load.outcomes.keys() == {"right", "429", "hung up"} for load in loads)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("bundles", nargs="+", type=Path, help="An embedder, a chat model, or both.")
    parser.add_argument("--seconds", type=float, default=600)
    given = parser.parse_args()
    sys.exit(not uvloop.run(overload(given.bundles, given.seconds)))
