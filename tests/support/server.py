"""A real `tune serve` on a free loopback port."""

import json
import os
import subprocess
import time

import httpx

from support.cli import TUNE

TOKEN = "open sesame"


class Server:
    def __init__(self, workdir, *flags, port=0, token=TOKEN):
        command = [*TUNE, "serve", "--json", "--port", str(port), "--workdir", workdir, *flags]
        environment = os.environ | {"ROUTETUNE_TOKEN": token}
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, env=environment)
        self.url = json.loads(self.process.stdout.readline())["url"]
        headers = {"Authorization": f"Bearer {token}"}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=120, trust_env=False)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.terminate()
        self.process.communicate()
        self.http.close()

    def submit(self, model, files=(), name="m.onnx", **fields):
        parts = [("model", (name, model.SerializeToString())), *files]
        data = {"routes": "fusion=all", "device": "cpu"} | fields
        return self.http.post("/v1/sweeps", data=data, files=parts)

    def settled(self, sweep, phases=("done", "failed", "cancelled")):
        deadline = time.monotonic() + 600
        while (found := self.http.get(f"/v1/sweeps/{sweep}").json())["queue"][
            "phase"
        ] not in phases:
            assert time.monotonic() < deadline
            time.sleep(0.1)
        return found
