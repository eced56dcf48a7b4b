"""Who can reach `firemlops review`, what it serves, and how it stops."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager
from types import SimpleNamespace

import httpx
import psutil
import pytest
from browser import open_page
from helpers import SCRIPTS, build_bare_environment, find_processes_in
from playwright.sync_api import expect
from servers import find_free_port
from toy import ToyDetector, build_toy_frame, write_source

from firemlops.review.refill import refill_review_queue
from firemlops.review.sync import open_queue
from firemlops.workspace.datasets.catalog import load_catalog
from firemlops.workspace.scaffold import create_workspace

pytestmark = pytest.mark.server


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    directory = tmp_path_factory.mktemp("access")
    workspace = create_workspace(directory / "산불 100%", "demo")
    write_source(
        workspace, "site", {"queued": build_toy_frame("lamp"), "edited": build_toy_frame("fire")}
    )
    refill_review_queue(workspace, ToyDetector().save(directory / "1.onnx"), 1)
    write_source(workspace, "later", {"unqueued": build_toy_frame("small")})
    with open_queue(workspace) as queue:  # the App's own operators can make this edit
        sample = queue.dataset.match({"name": "edited"}).first()
        sample.filepath = str(write_private_image(workspace))
        sample.save()
    return workspace


def write_private_image(workspace):
    (path := workspace.root.with_name("private.png")).write_text("private")
    return path


@contextmanager
def run_review(workspace, *options, sigint_handler=signal.SIG_DFL, **variables):
    port = find_free_port()
    with subprocess.Popen(
        [SCRIPTS / "firemlops", "review", "--json", f"--port={port}", *options],
        cwd=workspace.root,
        env=build_bare_environment(**variables),
        stdout=subprocess.PIPE,
        stderr=(stderr_file := workspace.root.with_name(f"stderr-{port}.txt")).open("w"),
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, sigint_handler),
    ) as process:
        try:
            line = process.stdout.readline()
            assert line, stderr_file.read_text()
            yield SimpleNamespace(
                process=process,
                url=json.loads(line)["url"],
                origin=f"http://127.0.0.1:{port}",
                stderr_file=stderr_file,
            )
        finally:
            process.kill()


@pytest.fixture(scope="module")
def app(workspace):
    browser_script = workspace.root.with_name("browser")
    browser_script.write_text('#!/bin/sh\necho "$@" >"$0.arguments"\n')
    browser_script.chmod(0o755)
    with run_review(workspace, BROWSER=str(browser_script)) as review:
        review.browser_arguments_file = browser_script.with_suffix(".arguments")
        yield review


@pytest.fixture
def client(app):
    with httpx.Client(base_url=app.origin, trust_env=False, timeout=120) as client:
        yield client


def find_image(workspace, name):
    return next(workspace.root / r.path for r in load_catalog(workspace) if r.name == name)


def assert_stops_cleanly(review, send_signal):
    with open_page() as (page, _):
        page.goto(review.url)
        expect(page.locator("[data-cy=looker]").first).to_be_visible()
        children = psutil.Process(review.process.pid).children(recursive=True)
        send_signal()
        assert review.process.wait(60) == 0
    assert [p for p in children if p.is_running() and p.status() != psutil.STATUS_ZOMBIE] == []
    assert "Traceback" not in review.stderr_file.read_text()


def test_every_route_requires_the_token(workspace, client):
    image = find_image(workspace, "queued")
    for method, path in [
        *(("GET", path) for path in ("/", "/fiftyone", "/plugins", "/?token=", "/?token=é")),
        *(("POST", path) for path in ("/graphql", "/events", "/event", "/operators/execute")),
        ("PATCH", "/dataset/1/sample/1"),
    ]:
        assert client.request(method, path).status_code == 403, path
    assert client.get("/media", params={"filepath": str(image)}).status_code == 403
    assert not client.cookies


def test_the_token_holder_gets_only_the_media_of_the_queue(workspace, app, client):
    assert client.get(app.url).status_code == 200
    image, private_image = find_image(workspace, "queued"), write_private_image(workspace)
    assert client.get("/media", params={"filepath": str(image)}).content == image.read_bytes()
    relative_path = os.path.relpath(private_image, image.parent)
    for path in (
        workspace.root / "params.yaml",
        find_image(workspace, "unqueued"),
        private_image,
        image.parent / relative_path,
        "params.yaml",
    ):
        for route in ("/media", "/media%0A"):
            for paths in ([path], [image, path], [path, image]):
                response = client.get(route, params={"filepath": list(map(str, paths))})
                assert response.status_code == 404, (route, paths)
    response = client.get("/plugins/%2e%2e/%2e%2e/%2e%2e/params.yaml")
    assert "classes" not in response.text


@pytest.mark.parametrize("route", ["execute", "execute/generator", "subscribe-execution-store"])
def test_no_operator_lists_a_directory(route, workspace, app, client):
    client.get(app.url)
    body = {
        "operator_uri": "@voxel51/operators/list_files",
        "params": {"path": str(workspace.root)},
    }
    assert client.post(f"/operators/{route}", json=body).status_code == 403


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        ({"Host": "rebound.invalid"}, 403),
        ({"Host": "127.0.0.1.invalid:5151"}, 403),
        ({"Origin": "http://other.invalid"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:8000", "Origin": "http://localhost:8000"}, 200),  # an SSH tunnel
    ],
)
def test_host_and_origin_are_checked_with_a_valid_token(headers, expected_status, app, client):
    assert client.get(app.url, headers=headers).status_code == expected_status


def test_the_browser_logs_in_with_no_token_on_a_command_line(workspace, app):
    token = app.url.partition("token=")[2]
    with open_page() as (page, external_urls):
        assert page.goto(app.origin).status == 403
        browser_arguments = app.browser_arguments_file.read_text().strip()
        with page.expect_response(lambda response: "/media" in response.url and response.ok):
            page.goto(browser_arguments, wait_until="commit")
        assert token not in page.url and page.reload().ok
    assert external_urls == []
    command_lines = [process.cmdline() for process in find_processes_in(workspace.root)]
    assert len(token) >= 32 and token not in f"{browser_arguments} {command_lines}"
    assert workspace.state.stat().st_mode & 0o077 == 0


def test_ctrl_c_stops_review_while_a_browser_is_connected(app):
    assert_stops_cleanly(app, lambda: os.killpg(app.process.pid, signal.SIGINT))


def test_sigterm_stops_review_in_the_background_of_a_script(workspace):
    # A shell starts a background job with SIGINT ignored.
    with run_review(workspace, "--no-browser", sigint_handler=signal.SIG_IGN) as review:
        assert_stops_cleanly(review, review.process.terminate)
