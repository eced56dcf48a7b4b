"""A mutex for all clients of an MLflow store, which has no compare-and-swap for an alias.

Names of registered models are unique, so only one client can create the model `NAME (lock)`.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from uuid import uuid4

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from firemlops.errors import TransientError

LEASE_SECONDS = 30.0  # the lock expires after this long without a heartbeat
_POLL_SECONDS = 0.2


class RegistryLock:
    def __init__(self, client: MlflowClient, model_name: str) -> None:
        self._client, self._name = client, f"{model_name} (lock)"
        self._token: str | None = None

    @contextmanager
    def hold(self) -> Iterator[None]:
        """Acquire the lock for the `with` block. The lock is reentrant."""
        if self._token:
            yield
            return
        self._token, released = self._acquire(), threading.Event()
        heartbeat = threading.Thread(target=self._send_heartbeats, args=[released], daemon=True)
        heartbeat.start()
        try:
            yield
        finally:
            released.set()
            heartbeat.join()
            with suppress(MlflowException, TransientError):  # the lease then expires
                self.verify()
                self._client.delete_registered_model(self._name)
            self._token = None

    def verify(self) -> None:
        """Raise if the lease has expired, as in a suspended process. Call it before a write."""
        if self._read_holder()[0] != self._token:
            raise TransientError(f"the lease on '{self._name}' in MLflow expired. Try again")

    def _acquire(self) -> str:
        token, observed, observed_at = uuid4().hex, None, 0.0
        while (holder := self._read_holder())[0] != token:
            if holder[0] is None:
                with _suppress_conflict():
                    self._client.create_registered_model(self._name, description=token)
                continue
            if holder != observed:
                observed, observed_at = holder, time.monotonic()
            elif time.monotonic() - observed_at > LEASE_SECONDS:
                # Rename it, where a deletion could remove the next holder's lock: the new name is
                # unique, so the rename by a second waiter fails.
                with _suppress_conflict():
                    self._client.rename_registered_model(self._name, f"{self._name} {holder[0]}")
            time.sleep(_POLL_SECONDS)
        return token

    def _read_holder(self) -> tuple[str | None, str | None]:
        """Return the holder's token and its last heartbeat."""
        with _suppress_conflict():
            model = self._client.get_registered_model(self._name)
            return model.description or "", model.tags.get("heartbeat")
        return None, None

    def _send_heartbeats(self, released: threading.Event) -> None:
        while not released.wait(LEASE_SECONDS / 6):
            with suppress(MlflowException):
                self._client.set_registered_model_tag(self._name, "heartbeat", uuid4().hex)


@contextmanager
def _suppress_conflict() -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        if error.error_code not in ("RESOURCE_ALREADY_EXISTS", "RESOURCE_DOES_NOT_EXIST"):
            raise
