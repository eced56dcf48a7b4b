"""The workspace's own mongod."""

import subprocess
from pathlib import Path
from urllib.parse import unquote

import pytest
from helpers import find_processes_in
from pymongo import MongoClient
from servers import find_free_port

from firemlops.errors import UserError
from firemlops.review.mongod import fetch_mongod_executable, run_mongod

pytestmark = pytest.mark.server


def test_a_mongod_that_cannot_start_shows_its_log(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "storage.bson").write_text("damaged")
    message = r"(?s)FIFTYONE_DATABASE_URI.*mongod\.log:\n.+"
    with pytest.raises(UserError, match=message), run_mongod(tmp_path):
        pass


def test_each_workspace_has_its_own_database(tmp_path):
    with run_mongod(tmp_path / "one") as first, run_mongod(tmp_path / "two") as second:
        assert first != second


def test_mongod_opens_released_data_on_a_private_socket_only(tmp_path, monkeypatch):
    (directory := tmp_path / ("long" * 40)).joinpath("data").mkdir(parents=True)
    command = [
        fetch_mongod_executable(),
        "--dbpath",
        directory / "data",
        "--quiet",
        "--nounixsocket",
    ]
    command += ["--port", str(port := find_free_port()), "--bind_ip", "127.0.0.1"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as released_server:
        try:
            with MongoClient("127.0.0.1", port, serverSelectionTimeoutMS=120_000) as client:
                client.fiftyone.samples.insert_one({"verdict": "fire"})
            with pytest.raises(UserError, match="earlier firemlops"), run_mongod(directory):
                pass
        finally:
            released_server.terminate()

    # MongoDB's docs recommend this value, with which it does not run on Linux 6.19 and later.
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.pthread.rseq=0")
    with run_mongod(directory) as uri, MongoClient(uri) as client:
        assert client.fiftyone.samples.find_one()["verdict"] == "fire"
        (server,) = find_processes_in(directory)
        assert server.net_connections("inet") == []
        socket_directory = Path(unquote(uri.removeprefix("mongodb://"))).parent
        assert socket_directory.stat().st_mode & 0o077 == 0
    assert not socket_directory.exists()
