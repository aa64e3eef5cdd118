"""NVIDIA's own Triton server, on loopback. `make dev-all` unpacks it from nvidia-pytriton."""

import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np

HOME = Path(sys.prefix, "triton/pytriton/tritonserver")
TYPES = {"float32": "FP32", "int64": "INT64"}


@contextmanager
def serving(repository, scratch):
    """Give a client of a server that has loaded every model of the repository that it could."""
    assert HOME.is_dir(), "Triton is not unpacked. Run `make dev-all`."
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
    command = [
        HOME / "bin/tritonserver",
        f"--model-repository={repository}",
        f"--backend-directory={_backends(scratch / 'backends')}",
        *("--http-address=127.0.0.1", f"--http-port={port}"),
        *("--allow-grpc=false", "--allow-metrics=false", "--exit-on-error=false"),
    ]
    libraries = [sysconfig.get_config_var("LIBDIR"), HOME.parent.parent / "nvidia_pytriton.libs"]
    environment = os.environ | {
        "PATH": f"{Path(sys.prefix, 'bin')}:{os.environ['PATH']}",
        "LD_LIBRARY_PATH": ":".join(map(str, libraries)),
        "ORT_DISABLE_TELEMETRY": "1",
    }
    address = f"http://127.0.0.1:{port}/v2"
    with (
        subprocess.Popen(command, env=environment) as server,
        httpx.Client(base_url=address, trust_env=False, timeout=60) as client,
    ):
        try:
            while not _answers(client):
                assert server.poll() is None, "Triton did not start"
                time.sleep(0.1)
            yield client
        finally:
            server.terminate()


def infer(client, model, inputs):
    tensors = [
        {
            "name": name,
            "shape": x.shape,
            "datatype": TYPES[x.dtype.name],
            "data": x.ravel().tolist(),
        }
        for name, x in inputs.items()
    ]
    response = client.post(f"models/{model}/infer", json={"inputs": tensors})
    assert response.is_success, (response.text, client.post("repository/index").text)
    return {y["name"]: np.reshape(y["data"], y["shape"]) for y in response.json()["outputs"]}


def _answers(client):
    with suppress(httpx.ConnectError):
        return client.get("").status_code is not None
    return False


def _backends(folder):
    python = shutil.copytree(HOME / "backends/python", folder / "python")
    version = sysconfig.get_python_version()
    shutil.copy(HOME / f"python_backend_stubs/{version}/triton_python_backend_stub", python)
    (folder / "onnxruntime").mkdir()
    shutil.copy(Path(__file__).with_name("triton_stand_in.py"), folder / "onnxruntime/model.py")
    return folder
