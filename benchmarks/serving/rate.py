"""The rate of 64 clients through the server, over that of the same clients in process.

    python serving/rate.py embedder.bundle chat.bundle

The bundle decides the device. The CPU columns show what limits a rate: one Python thread answers
HTTP, so on a GPU the server's own share of a request comes to matter.
"""

import argparse
import asyncio
import statistics
import time
from functools import partial
from pathlib import Path

import uvloop
from clients import Connection, as_messages, in_closed_loop, texts, tune_serve

import routetune

PAUSE_S = 0.005


async def in_process(engine, tokens, items, clients, seed):
    async def ask(text):
        if engine.task == "embed":
            return len(await asyncio.wrap_future(engine.submit("embed", [text])))
        reply = engine.chat(as_messages(text), max_new_tokens=tokens, stream=True)
        async for _ in reply:
            pass
        return reply.new_tokens

    counts, seconds = await in_closed_loop([ask] * clients, items, PAUSE_S, seed)
    return sum(counts), seconds


async def served(server, task, tokens, items, clients, seed):
    connections = [await Connection.to(server) for _ in range(clients)]
    asks = [c.embed if task == "embed" else partial(c.chat, tokens=tokens) for c in connections]
    answers, seconds = await in_closed_loop(asks, items, PAUSE_S, seed)
    for each in connections:
        each.close()
    assert {each.status for each in answers} == {200}
    return sum(1 if task == "embed" else each.reply()[1] for each in answers), seconds


async def compare(bundle, given):
    with tune_serve(bundle) as server, routetune.load(bundle) as engine:
        engine.warm_up()
        sides = {
            "in process": partial(in_process, engine, given.tokens),
            "served": partial(served, server, engine.task, given.tokens),
        }
        count, unit = (given.texts, "texts") if engine.task == "embed" else (given.chats, "tokens")
        rates, cpu_ms = {name: [] for name in sides}, {name: [] for name in sides}
        for number in range(-1, given.rounds):  # The first only warms both.
            items = texts(count if number >= 0 else given.clients, number)
            for name in sorted(sides, reverse=number % 2 == 1):
                before = time.process_time(), server.cpu_s
                made, seconds = await sides[name](items, given.clients, number)
                spent = time.process_time() - before[0], server.cpu_s - before[1]
                rates[name].append(made / seconds)
                cpu_ms[name].append([1000 * each / made for each in spent])
    ratios = [a / b for a, b in zip(rates["served"][1:], rates["in process"][1:], strict=True)]
    print(f"{bundle.name} on {engine.manifest['machine']['hardware']}, {given.clients} clients")
    for name in sides:
        own, other = map(statistics.median, zip(*cpu_ms[name][1:], strict=True))
        print(
            f"  {name}: {statistics.median(rates[name][1:]):,.0f} {unit} a second. "
            f"CPU ms for each: {own:.3f} in this process, {other:.3f} in the server"
        )
    print(f"  Ratio {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("bundles", nargs="+", type=Path)
    for flag, default in {
        "clients": 64,
        "rounds": 5,
        "texts": 1500,
        "chats": 128,
        "tokens": 32,
    }.items():
        parser.add_argument(f"--{flag}", type=int, default=default)
    given = parser.parse_args()
    for bundle in given.bundles:
        uvloop.run(compare(bundle, given))
