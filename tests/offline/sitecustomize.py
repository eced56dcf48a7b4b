"""Loaded into every Python process of a guarded run: blocks and logs all but loopback."""

import os
import sys

LOCAL = {"127.0.0.1", "::1", "localhost", "", None}


def _guard(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.bind"):
        address = arguments[1]
        if not isinstance(address, tuple):
            return
        host = address[0] or "every interface"
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if (host.decode() if isinstance(host, bytes) else host) not in LOCAL:
        with open(os.environ["NETWORK_LOG"], "a") as log:  # noqa: PTH123
            print(event, host, sys.argv, file=log)
        raise OSError(f"{host} is not loopback")


sys.addaudithook(_guard)
