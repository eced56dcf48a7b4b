"""The exceptions that are shown to users without a traceback."""

import re

_CREDENTIALS_PATTERN = re.compile(r"(?<=://)[^\s/]+@")


class UserError(Exception):
    """An error that the user can fix. The message names the file or key, and the fix."""

    def __init__(self, message: str) -> None:
        super().__init__(redact_credentials(message))


class TransientError(UserError):
    """A server or a process failed, not the input, so a retry may succeed."""


def redact_credentials(text: str) -> str:
    """Remove `user:password@` from URLs, since messages reach logs and webhooks."""
    return _CREDENTIALS_PATTERN.sub("", text)
