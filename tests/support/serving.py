"""Bundles served on a free loopback port, from a thread of this process."""

import socket
import time
from contextlib import contextmanager
from urllib.parse import urlsplit

import httpx
from prometheus_client.parser import text_string_to_metric_families

import routetune
from routetune.serving import app, listening
from routetune.serving.limits import Limits
from routetune.serving.site import Site
from support.server import TOKEN

AUTHORIZATION = {"Authorization": f"Bearer {TOKEN}"}


def bundled(model, name, **options):
    """The default route of a saved model, as a bundle beside it."""
    workdir = model.parent / "work"
    options = {"backend": "onnxruntime", "device": "cpu", "jobs": 1} | options
    result = routetune.sweep(model, "fusion=all", workdir=workdir, **options)
    output = model.parent / f"{name}.bundle"
    return routetune.export(result, output=output, format="bundle", workdir=workdir)


class Client:
    def __init__(self, url):
        self.url = url
        self.address = urlsplit(url).netloc
        self.http = httpx.Client(base_url=url, headers=AUTHORIZATION, trust_env=False, verify=False)

    def post(self, path, **fields):
        return self.http.post(path, json=fields)

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        chosen = (s for s in samples if s.name == f"routetune_{name}")
        return sum(s.value for s in chosen if labels.items() <= s.labels.items())

    def begin(self, path, body, length=None):
        """Send a request, and return its socket without reading from it."""
        connection = socket.socket()
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        connection.settimeout(60)
        connection.connect(("127.0.0.1", urlsplit(self.url).port))
        head = f"POST {path} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {TOKEN}\r\n"
        head += f"Content-Length: {length or len(body)}\r\nConnection: close\r\n\r\n"
        connection.sendall(head.encode() + body)
        return connection


@contextmanager
def served(engines, **limits):
    site = Site(TOKEN, Limits(**limits))
    site.open(engines)
    listener, url = listening.listen("127.0.0.1", 0)
    listener.setsockopt(
        socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 16
    )  # A slow reader soon fills it.
    client = Client(url)
    client.site = site
    with listener, app.running(site, listener), client.http:
        yield client


def paused(engine):
    """Within this, the engine runs nothing."""
    return engine._turn()


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)
