"""What holds for every route: the token, the limits, and clients that are slow or go away."""

import gc
import json
import logging
import sys
import weakref

import httpx
import pytest

from routetune.serving.app import PROTOCOLS
from routetune.serving.exchange import Exchange
from support.serving import paused, served, until

ROUTES = [route for protocol in PROTOCOLS for route in protocol.routes]
EMBED = json.dumps({"inputs": "the cat"}).encode()


def wide(rows):
    """A request whose answer takes 400 kB for each row."""
    x = {"name": "x", "datatype": "FP32", "shape": [rows, 2], "data": [0] * 2 * rows}
    k = {"name": "k", "datatype": "INT32", "shape": [rows], "data": [0] * rows}
    return json.dumps({"inputs": [x, k], "parameters": {"binary_data_output": True}}).encode()


@pytest.fixture(scope="module")
def small(embedder, tensors):
    limits = {"queue": 2, "items": 40, "text_bytes": 1000, "upload_bytes": 2000}
    with served({"words": embedder, "plain": tensors}, **limits) as server:
        yield server


@pytest.mark.parametrize("authorization", ["", "Bearer wrong", "Basic open sesame"])
def test_only_the_health_checks_need_no_token(server, authorization):
    answered = {
        route.path
        for route in ROUTES
        if server.http.request(
            route.method, route.path.format(model="plain"), headers={"Authorization": authorization}
        ).status_code
        != 401
    }
    assert answered == {"/healthz", "/v2/health/live", "/v2/health/ready"}


def test_no_route_ignores_a_field(server):
    for route in (each for each in ROUTES if not each.is_public):
        path, as_json = route.path.format(model="plain"), {"json": {"colour": 1}}
        forms = [{"params": {"colour": 1}, "json": {}}]
        if route.method == "POST":
            is_form = route.takes_uploads and "/v2/" not in path
            forms.append({"files": {"colour": b"1"}} if is_form else as_json)
        for form in forms:
            response = server.http.request(route.method, path, **form)
            assert response.status_code == 400, route
            assert "'colour' is not supported" in response.text, route


@pytest.mark.parametrize(
    "body", [b"", b"{", b"[]", b'{"inputs": "\xff"}', b'{"inputs": "\\ud800"}']
)
def test_a_broken_body_is_the_clients_fault(server, body):
    assert server.http.post("/embed", content=body).status_code == 400


@pytest.mark.parametrize(
    ("path", "length", "flag"),
    [("/embed", 1001, b"--max-text"), ("/v2/models/plain/infer", 2001, b"--max-upload")],
)
def test_a_large_body_is_refused_before_it_is_sent(small, path, length, flag):
    with small.begin(path, b"", length) as connection:
        answer = connection.makefile("rb").read()
    assert answer.startswith(b"HTTP/1.1 413") and flag in answer


def test_the_size_limit_holds_without_a_stated_length(small):
    for size, status in ((1000, 200), (1001, 413)):
        pieces = iter([EMBED, b" " * (size - len(EMBED))])
        assert small.http.post("/embed", content=pieces).status_code == status


def test_too_many_items_are_refused_without_the_engine(small, embedder):
    assert small.post("/embed", inputs=["a"] * 40).status_code == 200
    with paused(embedder):
        refusals = [
            small.post("/embed", inputs=["a"] * 41),
            small.post("/v1/embeddings", input=["a"] * 41),
            small.http.post("/v2/models/plain/infer", content=wide(41)),
        ]
    assert [(r.status_code, "--max-items" in r.text) for r in refusals] == [(413, True)] * 3


def test_a_full_queue_refuses_at_once_and_a_client_that_leaves_frees_its_place(small, embedder):
    with paused(embedder):
        leaving, staying = small.begin("/embed", EMBED), small.begin("/embed", EMBED)
        until(lambda: small.metric("queue_requests", model="words") == 2)
        refused = small.post("/v1/embeddings", input="a")
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
        assert small.http.post("/v2/models/plain/infer", content=wide(1)).status_code == 200
        leaving.close()
        until(lambda: small.metric("requests_total", model="words", status="499") == 1)
        assert small.metric("queue_requests", model="words") == 1
        until(lambda: embedder.waiting == 1)
    with staying:
        assert staying.recv(12) == b"HTTP/1.1 200"


def test_a_slow_reader_holds_up_no_one(small):
    answered = small.metric("requests_total", model="plain", status="200")
    readers = []
    for _ in range(3):  # More than the queue holds, each with more than the sockets' buffers do.
        readers.append(small.begin("/v2/models/plain/infer", wide(30)))
        assert readers[-1].recv(12) == b"HTTP/1.1 200"
    assert small.metric("queue_requests") == 0
    assert small.metric("requests_total", model="plain", status="200") == answered + 3
    for reader in readers:
        reader.close()


def test_unfinished_uploads_are_bounded_and_hold_no_place_in_the_queue(small):
    senders = [small.begin("/v2/models/plain/infer", b" " * 1999, 2000) for _ in range(16)]
    until(lambda: small.site.bodies.taken == 16 * 1999)
    assert small.http.post("/embed", content=EMBED).status_code == 429
    assert small.metric("queue_requests") == 0
    senders.pop().close()
    until(lambda: small.site.bodies.taken == 15 * 1999)
    assert small.http.post("/embed", content=EMBED).status_code == 200
    for sender in senders:
        sender.close()
    until(lambda: small.site.bodies.taken == 0)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux drops a reader that has stalled")
def test_clients_that_stall_are_dropped_so_that_the_server_can_stop(tensors):
    with served({"plain": tensors}, stall_s=0.2) as server:
        reader = server.begin("/v2/models/plain/infer", wide(30))
        assert reader.recv(12) == b"HTTP/1.1 200"
        with server.begin("/embed", b"{", 2) as sender:
            assert sender.recv(12) == b"HTTP/1.1 408"
    with reader, pytest.raises(ConnectionResetError):
        reader.makefile("rb").read()


def test_a_request_is_freed_without_waiting_for_the_collector(small, embedder, monkeypatch):
    alive, begin = weakref.WeakSet(), Exchange.__init__
    monkeypatch.setattr(
        Exchange, "__init__", lambda *given: (begin(*given), alive.add(given[0]))[0]
    )
    gc.disable()
    try:
        for inputs in ("a", 5, ["a"] * 41, "a " * 99):
            small.post("/embed", inputs=inputs, truncate=False)
        with paused(embedder):
            with small.begin("/embed", EMBED):
                until(lambda: embedder.waiting)
            until(lambda: not alive)
    finally:
        gc.enable()


def test_an_upload_must_be_a_form(server):
    for headers in ({}, {"Content-Type": "multipart/form-data; boundary=a"}):
        response = server.http.post("/images/detect", content=b"\x89PNG", headers=headers)
        assert "as curl -F does" in response.json()["detail"]


def test_a_bug_is_logged_without_the_users_text(server, embedder, monkeypatch, caplog):
    def fail(call, texts, **options):
        raise KeyError(texts)

    monkeypatch.setattr(embedder, "submit", fail)
    monkeypatch.setattr(logging.getLogger("uvicorn"), "propagate", True)
    response = server.post("/embed", inputs="my secret")
    assert response.status_code == 500
    assert "KeyError" in caplog.text and "in fail" in caplog.text
    assert "my secret" not in caplog.text + response.text


def test_no_label_holds_what_a_client_wrote(server):
    server.http.get("/v2/models/secret")
    server.http.get("/secret")
    server.post("/v1/embeddings", model="secret", input="a")
    assert "secret" not in server.http.get("/metrics").text
    assert server.metric("requests_total", route="/v2/models/{model}", status="404") == 1
    assert server.metric("queue_capacity", model="words") == 256


def test_an_unknown_route_is_told_in_its_protocols_form(server):
    assert "no route POST /v1/responses" in server.post("/v1/responses").json()["error"]["message"]
    assert server.http.get("/embed").status_code == httpx.codes.METHOD_NOT_ALLOWED
