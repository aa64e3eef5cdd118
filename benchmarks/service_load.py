"""Twenty clients submit at once, and the server is killed part-way. Nothing accepted may be lost.

While the restarted server works off its queue, one client asks for a sweep's status 20 times a
second.
"""

import statistics
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
from common import print_table

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from support.models import mlp
from support.server import Server

CLIENTS, KILLED_AFTER = 20, 15


def submit_and_kill(server):
    accepted, lock = [], threading.Lock()

    def client(seed):
        try:
            response = server.submit(mlp(seed=seed), routes="precision").raise_for_status()
        except httpx.TransportError:
            return
        with lock:
            accepted.append(response.json()["sweep"])
            if len(accepted) == KILLED_AFTER:
                server.process.kill()

    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(client, range(CLIENTS)))
    return accepted


def main():
    with tempfile.TemporaryDirectory() as workdir:
        with Server(workdir) as server:
            accepted = submit_and_kill(server)
        with Server(workdir) as server:
            server.http.get("/healthz")
            times_ms, finished = [], 0
            for sweep in accepted:
                while True:
                    start = time.perf_counter()
                    document = server.http.get(f"/v1/sweeps/{sweep}").json()
                    times_ms.append(1000 * (time.perf_counter() - start))
                    if document["queue"]["phase"] not in ("queued", "running"):
                        break
                    time.sleep(0.05)
                finished += document["state"] == "complete"
    cuts = statistics.quantiles(times_ms, n=100)
    row = [CLIENTS, len(accepted), finished, len(times_ms), f"{cuts[49]:.1f}", f"{cuts[98]:.1f}"]
    print_table(
        ["Clients", "Accepted", "Finished", "Status requests", "Median ms", "p99 ms"], [row]
    )
    assert finished == len(accepted)


if __name__ == "__main__":
    main()
