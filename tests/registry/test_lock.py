"""The lease of the alias lock."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from firemlops.errors import TransientError
from firemlops.registry import lock

pytestmark = pytest.mark.slow


def test_the_lock_is_held_past_its_lease_only_while_heartbeats_continue(registry, monkeypatch):
    monkeypatch.setattr(lock, "LEASE_SECONDS", 2)
    first, second = (lock.RegistryLock(registry.client, registry.name) for _ in range(2))

    def acquire_and_release():
        with second.hold():
            second.verify()

    with ThreadPoolExecutor(1) as executor, first.hold():
        future = executor.submit(acquire_and_release)
        time.sleep(3)
        first.verify()
    future.result()

    monkeypatch.setattr(first, "_send_heartbeats", lambda released: None)  # as if suspended
    with first.hold():
        acquire_and_release()
        with pytest.raises(TransientError, match="expired"):
            first.verify()
