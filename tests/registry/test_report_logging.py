"""The report that a gate decision writes."""

from html.parser import HTMLParser
from pathlib import Path

import pytest
from toy import INJECTION_TEXT, ToyDetector, gate_toy_model

pytestmark = pytest.mark.slow


class ReportParser(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.links, self.text, self.slices, self._row = set(), [], "", {}, None
        self.feed(Path(file).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for key, value in attributes if key in ("src", "href")]
        if tag == "tr":
            self._row = dict(attributes).get("data-slice")

    def handle_endtag(self, tag):
        self._row = None if tag == "tr" else self._row

    def handle_data(self, data):
        self.text += data
        self.slices[self._row] = self.slices.get(self._row, "") + data


def test_the_report_starts_with_the_decision_and_escapes_names(registry):
    detector = ToyDetector(min_fire_level=0, min_fire_level_at_night=0.97, min_lamp_level=2)
    outcome = gate_toy_model(registry, detector)
    page = ReportParser(outcome.report)
    headings = [
        outcome.reasons[0],
        "against champion",
        "against recall",
        "Slices",
        "Over the nights",
    ]
    headings += ["Newly missed", "fires now found", "false alarms gone"]
    offsets = [page.text.index(text) for text in headings]
    assert offsets == sorted(offsets) and "Version 2 was rejected" in page.text[: offsets[0]]
    assert INJECTION_TEXT in page.text and not page.tags & {"img", "script"}
    assert len(page.links) > 16 and all(link.startswith("data:") for link in page.links)

    assert "no real loss" in page.slices["light:bright"]
    assert "real loss" in page.slices["light:dark"].replace("no real loss", "")
    empty_slice = page.slices["light:monochrome"]
    assert (
        "not measured" in empty_slice and "loss" not in empty_slice and "passed" not in empty_slice
    )
