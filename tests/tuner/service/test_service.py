import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import onnx
import pytest

import routetune
from routetune.configs.settings import make_settings
from routetune.service import fields
from routetune.service.client import Client
from support import cases, models, raw_data
from support.cli import refusal, tune, tune_json
from support.server import TOKEN, Server

MLP = models.mlp()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    with Server(folder, "--max-upload", "1MiB", "--max-queue", "2") as running:
        running.folder = folder
        yield running


def metrics(server):
    lines = server.http.get("/metrics").text.splitlines()
    samples = (line.removeprefix("routetune_").split() for line in lines if line[0] != "#")
    return {name: int(value) for name, value in samples}


def test_every_operation_needs_the_token(server):
    with httpx.Client(base_url=server.url, trust_env=False) as stranger:
        paths = stranger.get("/openapi.json").json()["paths"]
        operations = [(m, p) for p in paths for m in paths[p] if p != "/healthz"]
        assert len(operations) == 19
        for method, path in operations:
            for headers in (
                {},
                {"Authorization": "Bearer wrong"},
                {"Authorization": b"Bearer \xff"},
            ):
                assert stranger.request(method, path, headers=headers).status_code == 401
        assert stranger.get("/healthz").json() == {"status": "ok"}
    assert server.url.startswith("http://127.0.0.1:")


def test_a_sweep_from_upload_to_download(server):
    accepted = server.submit(MLP, routes="precision")
    assert (accepted.status_code, accepted.json()["state"]) == (202, "incomplete")
    path = accepted.headers["Location"]
    assert server.http.get(f"{path}/engine").status_code == 409
    with server.http.stream("GET", f"{path}/events") as stream:
        events = [json.loads(line[6:]) for line in stream.iter_lines() if line.startswith("data: ")]
    final = server.http.get(path).json()
    assert (events[0]["state"], events[-1]) == ("incomplete", final)
    assert final.pop("queue")["phase"] == "done"
    told = [event["queue"]["progress"] for event in events if event["queue"]["progress"]]
    assert told[-1]["total"] == told[-1]["done"] == 2
    assert final == tune_json("show", final["sweep"], "--workdir", server.folder)
    engine = hashlib.sha256(server.http.get(f"{path}/engine").content).hexdigest()
    assert engine == final["trials"][final["winner"]]["engine_sha256"]
    Path("a.bundle").write_bytes(server.http.get(f"{path}/bundle").content)
    assert routetune.verify("a.bundle")["verified"]
    assert "Speed against error" in server.http.get(f"{path}/report").text
    assert final["sweep"] in [
        row["sweep"] for row in server.http.get("/v1/sweeps").json()["sweeps"]
    ]
    assert server.http.get("/v1/sweeps/zzz").status_code == 404


def escaping():
    model = models.mlp()
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "../../../ledger.db")
    return model


@pytest.mark.parametrize(
    ("request_", "code", "cause"),
    [
        ({"routes": "fusoin"}, 400, "Did you mean 'fusion'"),
        ({"plugin": "a.so"}, 400, "cannot set 'plugin'"),
        ({"routes_file": "ledger.db"}, 400, "cannot set 'routes_file'"),
        ({"inputs": "ledger.db"}, 400, "can name no path"),
        ({"metric": "y=os:getpid"}, 400, "no Python function"),
        ({"files": [("weights", ("../../x", b"1"))]}, 400, "not a plain, relative"),
        ({"files": [("weights", ("m.onnx", b"1"))]}, 400, "Two files"),
        ({"files": [("weights", ("w", bytes(2 << 20)))]}, 413, "at most 1,048,576 bytes"),
        ({"model": escaping()}, 400, "outside its folder"),
        ({"model": cases.custom_op()}, 400, "custom.ScaleBy2, which needs a plugin"),
        (
            {"files": [("inputs", ("a.txt", b"Some words.\n"))]},
            400,
            "Raw data need the model's processor",
        ),
        ({"earlier": "zzz", "reuse": "model"}, 404, "zzz"),
        ({"name": "m.pt2"}, 400, "not an ONNX file"),
        ({"reuse": "model"}, 400, "Send one sweep as `earlier`"),
        ({"upload": "0123456789abcdef/m.onnx"}, 400, "but not both"),
        ({"model": onnx.ModelProto()}, 400, "The model m.onnx is empty"),
    ],
)
def test_refusals_leave_nothing_behind(server, request_, code, cause):
    before = set(server.folder.glob("uploads/*"))
    response = server.submit(**{"model": MLP} | request_)
    assert (response.status_code, cause in response.json()["detail"]) == (code, True)
    assert set(server.folder.glob("uploads/*")) == before


def test_the_size_limit_holds_without_a_stated_length(server):
    head = b'--b\r\nContent-Disposition: form-data; name="model"; filename="m"\r\n\r\n'
    headers = {"Content-Type": "multipart/form-data; boundary=b"}
    for size, code in ((2 << 20, 413), (10, 400)):
        body = iter([head, bytes(size)])
        assert server.http.post("/v1/sweeps", content=body, headers=headers).status_code == code


def test_the_queue_is_bounded_and_sweeps_cancel_and_resume(server):
    long = server.submit(MLP, routes="threads=[1..400]", search="full").json()["sweep"]
    short = server.submit(MLP).json()
    assert (short["queue"]["phase"], short["queue"]["ahead"]) == ("queued", 1)
    assert server.submit(MLP).status_code == 429
    for sweep in (short["sweep"], long):
        assert "Cancel it first" in server.http.delete(f"/v1/sweeps/{sweep}").json()["detail"]
    gauges = metrics(server)
    assert [gauges[f'queue_sweeps{{phase="{p}"}}'] for p in ("queued", "running")] == [1, 1]
    for sweep in (short["sweep"], long):
        assert (
            server.http.post(f"/v1/sweeps/{sweep}/cancel").json()["queue"]["phase"] == "cancelled"
        )
    assert server.http.post(f"/v1/sweeps/{short['sweep']}/resume").status_code == 202
    assert server.settled(short["sweep"])["state"] == "complete"
    assert server.settled(long)["state"] == "incomplete"

    before = metrics(server)
    assert server.http.delete(f"/v1/sweeps/{short['sweep']}").status_code == 200
    assert server.http.get(f"/v1/sweeps/{short['sweep']}").status_code == 404
    after = metrics(server)
    change = {name: after[name] - before[name] for name in before}
    assert change['trials{outcome="eligible"}'] == -1
    assert change['disk_used_bytes{part="uploads"}'] <= -MLP.ByteSize()
    cleaning = {"older_than": "1s", "dry_run": True}
    assert long in server.http.post("/v1/clean", params=cleaning).text
    assert server.http.get(f"/v1/sweeps/{long}").status_code == 200
    assert server.http.post("/v1/clean", params={"older_than": "soon"}).status_code == 400


def test_a_model_sent_ahead_outlasts_a_refusal_and_serves_one_sweep(server):
    model = ("m.onnx", cases.kv_cache().SerializeToString())
    read = server.http.post("/v1/models", files={"model": model}).json()
    assert read["dimensions"] == ["batch", "seq", "past_len"]

    def submit(**fields):
        parts = {name: (None, text) for name, text in ({"upload": read["upload"]} | fields).items()}
        return server.http.post("/v1/sweeps", files=parts)

    assert submit(dim="seq=2 past_len=3", routes="fusoin").json()["field"] == "routes"
    assert submit(upload="../ledger.db").status_code == 410
    accepted = submit(dim="seq=2 past_len=3").json()
    server.http.post(f"/v1/sweeps/{accepted['sweep']}/cancel")
    assert accepted["shapes"]["opt"]["mask"] == [1, 5]
    assert submit(dim="seq=2 past_len=3").status_code == 410


def test_the_form_offers_every_field_that_a_request_takes(server):
    offered = {each["name"]: each for each in server.http.get("/v1/options").json()["options"]}
    assert set(offered) == {*fields.TEXT, *fields.FILES} - {"model", "weights"}
    assert (offered["labels"]["section"], offered["labels"]["type"]) == ("Score", "file")
    assert offered["objective"]["choices"] == ["latency", "p99", "throughput"]
    assert not any("module:function" in each["help"] for each in offered.values())


def test_a_model_that_does_not_run_is_refused_before_it_is_queued(server):
    form = "(float[1,8] x) => (float[1,8] y)"
    out_of_range = models.build(form, "y = Gather(x, rows)", rows=[5])
    assert "does not run on generated" in server.submit(out_of_range).json()["detail"]


def test_the_command_line_is_a_client(server, monkeypatch):
    onnx.save(models.mlp(), "m.onnx", save_as_external_data=True, location="w.bin")
    np.savez("in.npz", x=models.normal(4, 32))
    sweep = ["sweep", "m.onnx", "--inputs", "in.npz", "--routes", "fusion=all", "--budget", "5m"]
    monkeypatch.setenv("ROUTETUNE_TOKEN", "wrong")
    assert "refused the token" in refusal(*sweep, "--server", server.url)
    monkeypatch.setenv("ROUTETUNE_TOKEN", TOKEN)
    document = tune_json(*sweep, "--server", server.url)
    assert (document["state"], document["inputs"]) == ("complete", "given")
    tune("export", "-o", "best.onnx", "--server", server.url)
    sha256 = hashlib.sha256(Path("best.onnx").read_bytes()).hexdigest()
    assert sha256 == document["trials"][0]["engine_sha256"]
    assert not Path(".tune").exists()


def test_the_client_sends_raw_data_with_the_processor_beside_the_model(server, monkeypatch):
    monkeypatch.setenv("ROUTETUNE_TOKEN", TOKEN)
    raw_data.image_model(Path("colours"))
    for number, colour in enumerate([*raw_data.COLOURS] * 4):
        raw_data.photo(Path("photos", f"{number}.png"), colour)
    np.save("photos/labels.npy", np.arange(12) % 3)
    options = {"model": "colours/model.onnx", "inputs": "photos", "labels": "photos/labels.npy"}
    document = Client(server.url).submit(make_settings(None, options | {"score": "accuracy"}))
    server.http.post(f"/v1/sweeps/{document['sweep']}/cancel")
    assert document["shapes"]["opt"] == {"pixel_values": [8, 3, 8, 8]}


@pytest.mark.slow
def test_what_was_accepted_finishes_after_sigkill_and_a_restart(tmp_path):
    with Server(tmp_path) as first, ThreadPoolExecutor(3) as pool:
        accepted = [each.json()["sweep"] for each in pool.map(first.submit, [MLP] * 3)]
        listed = first.http.get("/v1/sweeps").json()["sweeps"]
        assert [row["queue"]["phase"] for row in listed].count("running") == 1
        assert "A server runs on" in refusal(
            "serve", "--port", 0, "--workdir", tmp_path, fresh=True
        )
        first.process.kill()
    with Server(tmp_path) as second:
        assert [second.settled(sweep)["verdict"] for sweep in accepted] == ["default_stands"] * 3
