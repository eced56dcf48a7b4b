"""Runs and times commands in child processes."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

FIREMLOPS = str(Path(sys.executable).with_name("firemlops"))


class Measurement(NamedTuple):
    seconds: float
    peak_megabytes: int
    stdout: str


def measure_command(*command: object, **environment: str) -> Measurement:
    with tempfile.TemporaryFile("w+") as stdout:
        start_time = time.perf_counter()
        child = subprocess.Popen(
            list(map(str, command)), stdout=stdout, env=os.environ | environment
        )
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start_time
        stdout.seek(0)
        if status:
            sys.exit(f"`{' '.join(map(str, command))}` failed: {stdout.read()}")
        return Measurement(seconds, usage.ru_maxrss >> 10, stdout.read())


def print_measurement(title: str, *command: object) -> None:
    os.sync()  # so that an earlier step's writes are not timed
    seconds, peak_megabytes, _ = measure_command(*command)
    print(f"{title}: {seconds:.1f} s, {peak_megabytes} MB", flush=True)


def run_firemlops(*arguments: object) -> Any:
    """The command's JSON result."""
    return json.loads(measure_command(FIREMLOPS, *arguments, "--json").stdout)
