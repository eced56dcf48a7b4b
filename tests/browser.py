"""Headless Chromium that records and aborts every request to a host other than loopback."""

import re
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

TIMEOUT_MS = 120_000
EXTERNAL_URL = re.compile(r"^(https?|wss?)://(?!127\.0\.0\.1:)")


@contextmanager
def open_page(**context_options):
    """Yield a page, and the list of external URLs that it has requested."""
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not on PATH")
    external_urls = []

    def abort_request(route):
        external_urls.append(route.request.url)
        route.abort()

    with sync_playwright() as playwright:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=chromium, args=[offline])
        context = browser.new_context(**context_options)
        context.route(EXTERNAL_URL, abort_request)
        context.set_default_timeout(TIMEOUT_MS)
        expect.set_options(timeout=TIMEOUT_MS)
        yield context.new_page(), external_urls
