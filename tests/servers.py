"""Starts `firemlops up` and other servers on loopback, and observes them."""

import json
import os
import signal
import socket
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import httpx
import psutil
from helpers import SCRIPTS, build_bare_environment, run_script


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until(condition, timeout_seconds=400, interval_seconds=0.2):
    deadline = time.monotonic() + timeout_seconds
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if result := condition():
                return result
        time.sleep(interval_seconds)
    raise AssertionError(f"the condition is still false after {timeout_seconds} s")


@contextmanager
def start_process(command, log, **options):
    """Start it in a new process group, with SIGINT enabled even in a background test run."""
    options = {"env": build_bare_environment(), "cwd": "/"} | options
    with log.open("ab") as output:
        process = psutil.Popen(
            list(map(str, command)),
            stdout=output,
            stderr=output,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            **options,
        )
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
            process.terminate()
            process.wait(60)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def run_server(command, port, timeout_seconds, **options):
    """Yield once `port` accepts connections. The server and its children are killed afterwards."""

    def is_listening():
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", port))

    server = psutil.Popen(command, **options)
    try:
        wait_until(lambda: server.poll() is not None or is_listening(), timeout_seconds)
        yield
    finally:
        processes = [*server.children(recursive=True), server]
        for process in processes:
            process.kill()
        psutil.wait_procs(processes, timeout=1)


@contextmanager
def run_up(workspace, env=None):
    ports = {name: find_free_port() for name in ("prefect", "mlflow", "review")}
    log = workspace.root.parent / f"up-{ports['prefect']}.log"
    command = [SCRIPTS / "firemlops", "-C", workspace.root, "up"]
    command += [f"--{name}-port={port}" for name, port in ports.items()]
    with start_process(command, log, env=env or build_bare_environment()) as process:
        wait_until(lambda: "Ctrl-C" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        password = (workspace.state / "prefect" / "password").read_text()
        api = PrefectApi(f"http://127.0.0.1:{ports['prefect']}/api", password)
        yield SimpleNamespace(process=process, log=log, ports=ports, api=api, password=password)


class PrefectApi(httpx.Client):
    def __init__(self, url, password):
        super().__init__(base_url=url, auth=tuple(password.split(":")), trust_env=False, timeout=60)

    def send(self, request, **options):
        """Prefect returns 503 while SQLite is locked, and its own client retries too."""
        for _ in range(50):
            if (response := super().send(request, **options)).status_code != 503:
                break
            time.sleep(0.2)
        return response

    def send_json(self, path, document=None):
        return self.post(path, json=document or {}).raise_for_status().json()

    def list_runs(self, *states, kind="flow"):
        runs = self.send_json(f"/{kind}_runs/filter")
        return [each for each in runs if not states or each["state_type"] in states]

    def get_state(self, run_id):
        return self.get(f"/flow_runs/{run_id}").json()["state_type"]

    def wait_for_end(self, run_id, timeout_seconds=400):
        terminal_states = ("COMPLETED", "FAILED", "CRASHED", "CANCELLED")
        wait_until(lambda: self.get_state(run_id) in terminal_states, timeout_seconds, 1)
        return self.get_state(run_id)

    def start_nightly_run(self, **fields):
        deployment = self.get("/deployments/name/nightly/fire-detector").json()["id"]
        return self.send_json(f"/deployments/{deployment}/create_flow_run", fields)["id"]


@contextmanager
def serve_webhook():
    """Yield the webhook's URL, and the list of documents that it receives."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/hook-secret", received
        server.shutdown()


def save_block(env, kind, arguments):
    module = "webhook" if kind == "Webhook" else "notifications"
    code = f"from prefect.blocks.{module} import {kind}; {kind}({arguments}).save('fires')"
    result = run_script("python", "-c", code, env=env)
    assert result.returncode == 0, result.stderr
