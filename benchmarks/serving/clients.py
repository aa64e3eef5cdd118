"""Servers on loopback, and a client that is light enough to share their cores."""

import asyncio
import json
import os
import random
import secrets
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass, field

import httptools
import psutil

TOKEN = secrets.token_hex(16)
_TOPICS = ["rivers", "bread", "chess", "volcanoes", "jazz", "sleep", "bridges", "bees"]
_ASKS = (
    "Write a paragraph about {} and {}.",
    "Explain to a child of ten how {} differ from {}, and give an example of each.",
    "Tell me a story about {} and {}.",
    "I am writing an article for the newsletter of my town's library, which has a few hundred "
    "readers of all ages. What are five things that they should know about {} and about {}?",
)


def texts(count: int, seed: object) -> list[str]:
    """Of mixed lengths. Each begins in its own way, so that no server has computed it before."""
    rng = random.Random(str(seed))
    return [
        f"{rng.randrange(10_000)}. {rng.choice(_ASKS).format(*rng.sample(_TOPICS, 2))}"
        for _ in range(count)
    ]


@dataclass(frozen=True)
class Server:
    port: int
    process: psutil.Process

    @property
    def cpu_s(self) -> float:
        return sum(self.process.cpu_times()[:2])


@contextmanager
def started(command: list[object], health: str):
    """Run a server that takes --port, once it is ready. Both kinds get the token."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    environment = os.environ | {"ROUTETUNE_TOKEN": TOKEN, "LLAMA_API_KEY": TOKEN}
    words = [*map(str, command), "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(words, env=environment, stdout=subprocess.DEVNULL) as process:
        try:
            while not _is_ready(f"http://127.0.0.1:{port}{health}"):
                if process.poll() is not None:
                    sys.exit(f"{words[0]} exited with {process.returncode}.")
                time.sleep(0.2)
            yield Server(port, psutil.Process(process.pid))
        finally:
            process.terminate()


def tune_serve(*arguments: object):
    return started([sys.executable, "-m", "routetune", "serve", *arguments], "/healthz")


def _is_ready(url: str) -> bool:
    try:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).close()
    except OSError:
        return False
    return True


@dataclass
class Answer:
    sent: float = field(default_factory=time.perf_counter)
    status: int = 0
    pieces: list[tuple[float, bytes]] = field(default_factory=list)

    def json(self):
        return json.loads(b"".join(piece for _, piece in self.pieces))

    def events(self):
        """Each with the seconds from the request to its arrival."""
        rest = b""
        for arrived, piece in self.pieces:
            *whole, rest = (rest + piece).split(b"\n\n")
            yield from ((arrived - self.sent, json.loads(e[6:])) for e in whole if b"{" in e)

    def reply(self) -> tuple[str, int, float]:
        """A streamed chat's text, its number of tokens, and the seconds to its first."""
        events = list(self.events())
        said = [(s, c["delta"].get("content") or "") for s, e in events for c in e["choices"]]
        first_s = next((s for s, text in said if text), said[-1][0])
        return (
            "".join(text for _, text in said),
            events[-1][1]["usage"]["completion_tokens"],
            first_s,
        )


class Connection(asyncio.Protocol):
    """One that is kept alive, for a request at a time."""

    @classmethod
    async def to(cls, server: Server) -> "Connection":
        loop = asyncio.get_running_loop()
        return (await loop.create_connection(cls, "127.0.0.1", server.port))[1]

    async def post(self, path: str, document: object) -> Answer:
        self._answer, self._done = Answer(), asyncio.get_running_loop().create_future()
        body = json.dumps(document).encode()
        head = (
            f"POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        self._transport.write(head.encode() + body)
        await self._done
        return self._answer

    async def embed(self, text: str | list[str]) -> Answer:
        """In base64, as OpenAI's client asks by default."""
        return await self.post("/v1/embeddings", {"input": text, "encoding_format": "base64"})

    async def chat(self, text: str, tokens: int) -> Answer:
        asked = {"messages": as_messages(text), "max_tokens": tokens, "temperature": 0}
        streaming = {"stream": True, "stream_options": {"include_usage": True}}
        return await self.post("/v1/chat/completions", asked | streaming)

    def close(self) -> None:
        self._transport.close()

    def connection_made(self, transport) -> None:
        self._transport, self._parser = transport, httptools.HttpResponseParser(self)
        self._done = None

    def connection_lost(self, error) -> None:
        if self._done and not self._done.done():
            self._done.set_exception(ConnectionError("The server closed the connection."))

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_body(self, piece: bytes) -> None:
        self._answer.pieces.append((time.perf_counter(), piece))

    def on_message_complete(self) -> None:
        self._answer.status = self._parser.get_status_code()
        if not self._done.done():
            self._done.set_result(None)


def as_messages(text: str) -> list[dict[str, str]]:
    return [{"role": "user", "content": text}]


async def in_closed_loop(asks: list, items: list[str], pause_s: float, seed: object):
    """Each client takes the next item after a random pause. Return the answers, and the seconds."""
    rng, left, answers = random.Random(str(seed)), iter(items), []

    async def client(ask) -> None:
        for item in left:
            await asyncio.sleep(rng.expovariate(1 / pause_s))
            answers.append(await ask(item))

    began = time.perf_counter()
    await asyncio.gather(*map(client, asks))
    return answers, time.perf_counter() - began
