"""The rate of 64 clients through the server, over that of the same clients in process.

    python serving/rate.py embedder.bundle chat.bundle

The bundle decides the device. The cores that each side keeps busy show what limits a rate. The
clients have one thread, so they are no limit while they use well under one core. The server's
Python threads run one at a time, so it is the limit once they add up to about one.
On a GPU, give a --pause-ms that is short beside a request, or the pauses are the limit.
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


async def timed(asks, items, seed, server, given):
    """The answers, the seconds, and the cores used by this process and by the server."""
    before = time.process_time(), server.cpu_s
    answers, seconds = await in_closed_loop(asks, items, given.pause_ms / 1000, seed)
    spent = time.process_time() - before[0], server.cpu_s - before[1]
    return answers, seconds, [each / seconds for each in spent]


async def in_process(engine, server, given, items, seed):
    async def ask(request):
        if engine.task == "embed":
            return len(await asyncio.wrap_future(engine.submit("embed", request)))
        reply = engine.chat(as_messages(request), max_new_tokens=given.tokens, stream=True)
        async for _ in reply:
            pass
        return reply.new_tokens

    counts, seconds, cores = await timed([ask] * given.clients, items, seed, server, given)
    return sum(counts) / seconds, *cores


async def served(engine, server, given, items, seed):
    embeds = engine.task == "embed"
    connections = [await Connection.to(server) for _ in range(given.clients)]
    asks = [c.embed if embeds else partial(c.chat, tokens=given.tokens) for c in connections]
    answers, seconds, cores = await timed(asks, items, seed, server, given)
    for each in connections:
        each.close()
    assert {each.status for each in answers} == {200}
    made = sum(len(each.json()["data"]) if embeds else each.reply()[1] for each in answers)
    return made / seconds, *cores


def requests(task, given, number):
    """Round -1 only warms both sides."""
    if task != "embed":
        return texts(given.chats if number >= 0 else given.clients, number)
    listed = texts(given.texts if number >= 0 else given.clients * given.per_request, number)
    return [listed[n : n + given.per_request] for n in range(0, len(listed), given.per_request)]


async def compare(bundle, given):
    with tune_serve(bundle) as server, routetune.load(bundle) as engine:
        engine.warm_up()
        rounds = {in_process: [], served: []}
        for number in range(-1, given.rounds):
            items = requests(engine.task, given, number)
            for side in list(rounds)[:: -1 if number % 2 else 1]:
                rounds[side].append(await side(engine, server, given, items, number))
    print(f"{bundle.name} on {engine.manifest['machine']['hardware']}, {given.clients} clients")
    for side, (_, *figures) in rounds.items():
        rate, own, other = map(statistics.median, zip(*figures, strict=True))
        print(
            f"  {side.__name__.replace('_', ' ')}: {rate:,.0f} "
            f"{'texts' if engine.task == 'embed' else 'tokens'} a second, with {own:.2f} cores "
            f"busy in this process and {other:.2f} in the server. CPU µs for each: "
            f"{1e6 * own / rate:,.0f} and {1e6 * other / rate:,.0f}"
        )
    ratios = [a[0] / b[0] for a, b in zip(rounds[served], rounds[in_process], strict=True)][1:]
    print(f"  Ratio {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("bundles", nargs="+", type=Path)
    for flag, default in {
        "clients": 64,
        "rounds": 5,
        "texts": 1500,
        "per-request": 1,
        "chats": 128,
        "tokens": 32,
        "pause-ms": 5.0,
    }.items():
        parser.add_argument(f"--{flag}", type=type(default), default=default)
    given = parser.parse_args()
    for bundle in given.bundles:
        uvloop.run(compare(bundle, given))
