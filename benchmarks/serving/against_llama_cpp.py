"""Streamed chat from `tune serve` and from llama.cpp's server, with 16 clients.

    python convert_hf_to_gguf.py CHECKPOINT --outtype q8_0 --outfile model.gguf   # llama.cpp's
    python serving/against_llama_cpp.py chat.bundle model.gguf --llama-server PATH

conda-forge's build uses no vector instructions past SSE3, so also try one built for this processor.
Both get the same prompts, and may reuse the template's own first tokens. They take turns, and the
other is idle. With a bundle for a GPU, llama.cpp puts every layer there.
"""

import argparse
import json
import statistics
import zipfile
from pathlib import Path

import numpy as np
import psutil
import uvloop
from clients import Connection, in_closed_loop, started, texts, tune_serve

PAUSE_S = 0.1
CONTEXT = 512


async def one_round(server, items, given, seed):
    async def ask(text):  # llama.cpp closes a connection after a stream.
        connection = await Connection.to(server)
        answer = await connection.chat(text, given.tokens)
        connection.close()
        assert answer.status == 200, answer.json()
        return answer

    answers, seconds = await in_closed_loop([ask] * given.clients, items, PAUSE_S, seed)
    _, tokens, firsts_s = zip(*(each.reply() for each in answers), strict=True)
    return sum(tokens) / seconds, firsts_s, sum(tokens) / len(tokens)


async def compare(given):
    manifest = json.loads(zipfile.ZipFile(given.bundle).read("manifest.json"))
    layers = 0 if manifest["machine"]["device"] == "cpu" else 999
    peer = [given.llama_server, "--model", given.gguf, "--n-gpu-layers", layers, "--log-disable"]
    peer += ["--parallel", given.clients, "--ctx-size", CONTEXT * given.clients]
    peer += ["--threads", len(psutil.Process().cpu_affinity()), *given.peer_flags.split()]
    with tune_serve(given.bundle) as ours, started(peer, "/health") as theirs:
        servers = {"routetune": ours, "llama.cpp": theirs}
        rounds = {name: [] for name in servers}
        for number in range(-1, given.rounds):  # The first only warms both.
            items = texts(given.chats if number >= 0 else given.clients, number)
            for name in sorted(servers, reverse=number % 2 == 1):
                rounds[name].append(await one_round(servers[name], items, given, number))
    print(f"{manifest['machine']['hardware']}, {given.clients} clients, route {manifest['route']}")
    for name, (_, *timed) in rounds.items():
        rates, firsts_s, lengths = zip(*timed, strict=True)
        median_ms, p99_ms = 1000 * np.percentile(np.concatenate(firsts_s), [50, 99])
        print(
            f"  {name}: {statistics.median(rates):,.0f} tokens a second, {np.mean(lengths):.0f} an "
            f"answer. First token: median {median_ms:,.0f} ms, p99 {p99_ms:,.0f} ms"
        )
    ratios = [a[0] / b[0] for a, b in zip(*rounds.values(), strict=True)][1:]
    print(f"  Ratio {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("bundle", type=Path)
    parser.add_argument("gguf", type=Path)
    parser.add_argument("--llama-server", default="llama-server")
    parser.add_argument("--peer-flags", default="", help="More for llama-server, in one argument.")
    for flag, default in {"clients": 16, "rounds": 3, "chats": 48, "tokens": 64}.items():
        parser.add_argument(f"--{flag}", type=int, default=default)
    uvloop.run(compare(parser.parse_args()))
