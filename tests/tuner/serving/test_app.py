"""`tune serve BUNDLE`, from its start to its end."""

import json
import re
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from routetune.cli.serving import LIMITS
from routetune.runtime.engine import LoadedEngine
from routetune.serving import app, listening
from routetune.serving.limits import Limits
from routetune.serving.site import Site
from support.cli import refusal
from support.raw_data import embedding
from support.server import TOKEN, Server
from support.serving import Client, until


def test_it_is_live_at_once_and_ready_only_when_warm(embedder_bundle, monkeypatch):
    listener, url = listening.listen("127.0.0.1", 0)
    monkeypatch.setattr(listening, "listen", lambda host, port: (listener, url))
    client, seen, warm_up = Client(url), [], LoadedEngine.warm_up

    def look():
        checks = map(client.http.get, ("/v2/health/live", "/v2/health/ready", "/healthz"))
        seen.append([each.status_code for each in (*checks, client.post("/embed", inputs="a"))])

    def when_ready(url, models):
        look()
        raise KeyboardInterrupt

    monkeypatch.setattr(LoadedEngine, "warm_up", lambda engine: (warm_up(engine), look()))
    app.serve([embedder_bundle], Site(TOKEN, Limits()), "127.0.0.1", 0, when_ready)
    assert seen == [[200, 400, 503, 503], [200] * 4]


def is_refused(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(url.rpartition(":")[2]))) != 0


@pytest.mark.slow
def test_sigterm_finishes_what_was_accepted_and_nothing_is_logged(embedder_bundle, tmp_path, capfd):
    body = json.dumps({"inputs": "the cat", "normalize": False}).encode()
    with Server(tmp_path, embedder_bundle, "--max-items", "3") as server:
        client = Client(server.url)
        assert server.url.startswith("http://127.0.0.1:")
        with client.begin("/embed?model=words", body[:-1], len(body)) as accepted:
            assert client.post("/embed", inputs=["the cat"] * 4).status_code == 413
            assert client.post("/embed?the=cat", inputs="the cat").status_code == 400
            server.process.send_signal(signal.SIGTERM)
            until(lambda: is_refused(server.url))
            accepted.sendall(body[-1:])
            answer = accepted.makefile("rb").read().partition(b"\r\n\r\n")[2]
        np.testing.assert_allclose(json.loads(answer), [embedding("the cat")], atol=1e-6)
        assert server.process.wait() == 0
        assert server.process.stdout.read() == b""
    assert capfd.readouterr().err == ""
    assert list(tmp_path.iterdir()) == []


def test_many_clients_at_once_each_get_their_own_answer(server):
    texts = [" ".join(["cat"] * (n % 5) + ["dog"] * (n // 8)) for n in range(32)]
    together = threading.Barrier(8)

    def ask(text):
        together.wait()
        return server.post("/embed", inputs=text, normalize=False).json()[0]

    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(ask, texts))
    np.testing.assert_allclose(found, [embedding(text) for text in texts], atol=1e-6)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["a/m.bundle", "b/m.bundle"], "would both be the model 'm'"),
        (["m.bundle"], "m.bundle is not a file"),
        (["m.bundle", "--max-audio", "long"], "--max-audio"),
        (["--max-items", "3"], "--max-items is for serving bundles"),
    ],
)
def test_a_wrong_command_is_refused(words, cause):
    assert cause in refusal("serve", "--port", 0, *words)


def test_the_manual_has_every_route_and_the_limits_as_they_are():
    page = (Path(__file__).parents[3] / "docs/how-to/serve.md").read_text()
    routes = {f"{r.method} {r.path}" for protocol in app.PROTOCOLS for r in protocol.routes}
    assert set(re.findall(r"`((?:GET|POST) /\S*)`", page)) == routes
    rows = re.findall(r"^\| `--(max-\w+)` \| (\w+) \|", page, re.M)
    stated = {flag.replace("-", "_"): value for flag, value in rows}
    assert Limits(**{f: parse(stated[name]) for name, (f, parse) in LIMITS.items()}) == Limits()
