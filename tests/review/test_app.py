"""The App and the plugin's index.js, through `firemlops review` and headless Chromium."""

import json
import signal
import subprocess
from types import SimpleNamespace

import psutil
import pytest
from browser import TIMEOUT_MS, open_page
from helpers import SCRIPTS, build_bare_environment, find_processes_in, run_firemlops_json
from playwright.sync_api import expect
from servers import find_free_port
from toy import ToyDetector, build_toy_frame, write_source

from firemlops.data.catalog.records import Box
from firemlops.review.mongod import run_mongod
from firemlops.review.refill import refill_review_queue
from firemlops.review.sync import open_queue, sync_verdicts
from firemlops.workspace.datasets.catalog import load_catalog
from firemlops.workspace.scaffold import create_workspace

pytestmark = pytest.mark.server

SCALE, SIDE, VIEWPORT = 8, 512, {"width": 1200, "height": 720}
LABELS = (Box("fire", 64, 64, 192, 192), Box("smoke", 320, 64, 448, 192))
SUGGESTED, MISSED = Box("fire", 0, 384, 128, 512), Box("fire", 0, 384, 32, 416)
DRAWN = (320, 256, 448, 352)
POOL_NAMES = (
    "lamp",
    "replaced",
    "quick",
    "closed",
    "opened",
    "ticked",
    "first",
    "second",
    "shared",
)


def enlarge_frame(rgb, fields):
    return rgb.repeat(SCALE, 0).repeat(SCALE, 1), fields


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    directory = tmp_path_factory.mktemp("app")
    workspace = create_workspace(directory / "workspace", "demo")
    model = ToyDetector(detects_small_fires=False).save(directory / "1.onnx")
    frames = {name: build_toy_frame("lamp") for name in POOL_NAMES}
    frames["labelled"] = build_toy_frame("lamp", split="train", boxes=LABELS)
    frames["missed"] = build_toy_frame("small", split="train", boxes=(MISSED,))
    write_source(workspace, "site", {name: enlarge_frame(*args) for name, args in frames.items()})
    assert refill_review_queue(workspace, model, 1) == len(frames)
    with open_queue(workspace) as queue:  # a tile shows `why`, so `get_tile` can find it by name
        queue.dataset.set_values("why", queue.dataset.values("name"))
    port = find_free_port()
    command = [SCRIPTS / "firemlops", "review", "--no-browser", "--json", "--port", str(port)]
    options = {"cwd": workspace.root, "env": build_bare_environment(), "stdout": subprocess.PIPE}
    with subprocess.Popen(command, **options) as review:
        try:
            ready = json.loads(review.stdout.readline())
            yield SimpleNamespace(
                workspace=workspace, model=model, process=review, port=port, **ready
            )
        finally:
            review.send_signal(signal.SIGTERM)


@pytest.fixture(scope="module")
def page(app):
    with open_page(viewport=VIEWPORT) as (new_page, _):
        yield load_app(new_page, app)


@pytest.fixture
def other_page(app, page):
    """A second browser profile, which shares no cookies or storage with `page`."""
    with page.context.browser.new_context(viewport=VIEWPORT) as context:
        context.set_default_timeout(TIMEOUT_MS)
        yield context.new_page()


def load_app(page, app):
    page.goto(app.url)
    page.get_by_text("Dismiss").click()  # FiftyOne's advertisement
    return page


def select_view(page, title):
    page.locator("[data-cy=saved-views-selection-container]").click()
    page.get_by_role("listbox").get_by_text(title, exact=True).click()


def get_tile(page, name):
    return page.locator("[data-cy=looker]").filter(has_text=name)


def select_tile(tile):
    tile.hover()
    tile.click(position={"x": 12, "y": 12})  # its checkbox
    expect(tile.get_by_role("checkbox", include_hidden=True)).to_be_checked()


def click_verdict(page, title, after_click=lambda: None):
    """Returns the notification's text, once the grid has reloaded."""
    scope = page.locator("#modal" if page.locator("[data-cy=modal]").count() else "#root")
    scope.locator("[data-cy=panel-tab-firemlops_verdicts]").click()
    with (
        page.expect_response(lambda r: "paginateSamples" in (r.request.post_data or "")),
        page.expect_response(lambda r: "give_verdict" in (r.request.post_data or "")) as response,
    ):
        scope.get_by_role("button", name=title, exact=True).click()
        after_click()
    expect(page.locator("[data-cy=modal]")).to_have_count(0)
    return response.value.json()["executor"]["requests"][0]["params"]["message"]


def close_image(page):
    page.mouse.click(5, 500)
    expect(page.locator("[data-cy=modal]")).to_have_count(0)


class Editor:
    """The Annotate tab of the image `name`. Coordinates are the image's pixels."""

    def __init__(self, page, name):
        self.page, self.labels = page, page.locator("[data-cy^=annotate-label-]")
        get_tile(page, name).click()
        page.locator("[data-cy=panel-tab-fo-sample-modal-plugin]").click()
        page.locator("[data-cy=annotate]").click()
        expect(self.labels.first).to_be_visible()
        page.wait_for_timeout(2000)  # the canvas draws its boxes with no change to the DOM
        self.image = page.locator("[data-cy=lighter-sample-image]").bounding_box()

    def drag(self, x1, y1, x2, y2):
        scale, mouse = self.image["width"] / SIDE, self.page.mouse
        mouse.move(self.image["x"] + scale * x1, self.image["y"] + scale * y1, steps=3)
        mouse.down()
        mouse.move(self.image["x"] + scale * x2, self.image["y"] + scale * y2, steps=10)
        mouse.up()

    def draw_box(self):
        if not self.page.get_by_text("Click and drag to create").is_visible():
            self.page.locator("[data-cy=detection-mode]").click()
        self.drag(*DRAWN)

    def select_box(self, label):
        self.labels.filter(has_text=label).click()
        expect(self.labels).to_have_count(0)  # its form replaces the list

    def delete_box(self, label):
        self.select_box(label)
        with self.expect_save():
            self.page.keyboard.press("Delete")

    def expect_save(self):
        return self.page.expect_response(lambda response: response.request.method == "PATCH")


def sync_records(app):
    with open_queue(app.workspace) as queue:
        assert sync_verdicts(queue)[1] == []
    return {record.name: record for record in load_catalog(app.workspace)}


def build_approx_box(label, corners):
    return Box(label, *(pytest.approx(value, abs=6) for value in corners))


def test_one_click_puts_a_false_alarm_in_the_next_dataset_version(app, page):
    assert app.review_queue == len(POOL_NAMES) + 2
    select_tile(get_tile(page, "lamp"))
    assert click_verdict(page, "Lamp") == "False alarm, lamp: 1 saved."
    expect(get_tile(page, "lamp")).to_have_count(0)

    assert run_firemlops_json("-C", app.workspace.root, "review", "--sync")["verdicts"] == 1
    record = next(r for r in load_catalog(app.workspace) if r.name == "lamp")
    assert (record.split, record.boxes, record.tag, record.hard) == ("train", (), "lamp", True)
    assert "md5" in app.workspace.verdicts.with_suffix(".dvc").read_text()


def test_a_box_selected_in_a_closed_image_does_not_take_the_next_verdict(app, page):
    get_tile(page, "opened").click()
    canvas = page.locator("[data-cy=modal] [data-cy=looker]")
    expect(canvas.locator("canvas[canvas-loaded=true]")).to_be_visible()
    area = canvas.bounding_box()
    side = min(area["width"], area["height"])
    center = area["x"] + area["width"] / 2, area["y"] + area["height"] / 2
    with page.expect_request(lambda r: "setSelectedLabels" in (r.post_data or "")):
        page.mouse.move(center[0] - side * 0.38, center[1] + side * 0.38, steps=3)
        page.mouse.down()
        page.mouse.up()
    close_image(page)
    select_tile(get_tile(page, "ticked"))
    assert click_verdict(page, "Cloud") == "False alarm, cloud: 1 saved."
    records = sync_records(app)
    assert (records["ticked"].boxes, records["ticked"].tag) == ((), "cloud")
    with open_queue(app.workspace) as queue:
        assert queue.dataset.match({"name": "opened"}).values("verdict") == [None]


def test_a_deleted_suggestion_does_not_come_back(app, page):
    editor = Editor(page, "replaced")
    editor.delete_box("fire")
    expect(page.locator("[data-cy=detection-mode]")).to_be_visible()
    editor.draw_box()
    page.get_by_role("combobox", name="label").click()
    page.get_by_role("option", name="smoke").click()
    assert click_verdict(page, "Real fire or smoke") == "Real fire or smoke: 1 saved."
    assert sync_records(app)["replaced"].boxes == (build_approx_box("smoke", DRAWN),)


def test_a_verdict_waits_for_the_box_that_was_just_drawn(app, page):
    editor, delayed_saves = Editor(page, "quick"), []
    # Delay the editor's save until after the click, whatever the speed of the machine.
    page.route("**/sample/*", lambda route: delayed_saves.append(route), times=1)
    editor.draw_box()

    def release_save():
        page.wait_for_timeout(4000)
        assert page.locator("[data-cy=modal]").is_visible()
        while not delayed_saves:
            page.wait_for_timeout(100)
        delayed_saves[0].continue_()

    assert click_verdict(page, "Lamp", release_save) == "False alarm, lamp: 1 saved."
    (drawn,) = sync_records(app)["quick"].boxes
    assert drawn[1:] == pytest.approx(DRAWN, abs=6)


def test_closing_an_image_waits_for_the_box_that_was_just_drawn(app, page):
    Editor(page, "closed").draw_box()
    close_image(page)
    select_tile(get_tile(page, "closed"))
    assert click_verdict(page, "Labels are right") == "Labels are right: 1 saved."
    suggested, drawn = sync_records(app)["closed"].boxes
    assert (suggested, drawn[1:]) == (SUGGESTED, pytest.approx(DRAWN, abs=6))


def test_each_browser_has_its_own_selection_and_stale_boxes_get_no_verdict(app, page, other_page):
    select_tile(get_tile(page, "first"))
    load_app(other_page, app)
    expect(get_tile(other_page, "first")).to_be_visible()
    expect(other_page.locator("[data-cy=action-manage-selected]")).to_have_count(0)
    get_tile(other_page, "second").click()
    other_page.wait_for_url("**/*id=*")
    with other_page.expect_response(lambda r: "setSample(" in (r.request.post_data or "")) as reset:
        other_page.reload()
    assert reset.value.json() == {"data": {"setSample": True}}
    expect(other_page.locator("[data-cy=modal]")).to_be_visible()
    close_image(other_page)
    select_tile(get_tile(other_page, "second"))
    page.wait_for_timeout(1000)  # for a selection that the server relays
    assert click_verdict(page, "Lamp") == "False alarm, lamp: 1 saved."
    assert click_verdict(other_page, "Real fire or smoke") == "Real fire or smoke: 1 saved."

    select_tile(get_tile(page, "shared"))
    Editor(other_page, "shared").draw_box()
    close_image(other_page)
    assert "0 saved. 1 not saved: the image has changed" in click_verdict(page, "Labels are right")
    records = sync_records(app)
    assert [records[name].boxes for name in ("first", "second", "shared")] == [
        (),
        (SUGGESTED,),
        None,
    ]


def test_a_false_alarm_button_on_error_patches_deletes_no_label(app, page):
    select_view(page, "Errors, box by box")
    expect(page.locator("[data-cy=entry-counts]")).to_contain_text("4 patches")
    patches = page.locator("[data-cy=looker]")
    expect(patches).to_have_count(4)
    for patch in patches.all():
        select_tile(patch)
    assert "1 not saved: a label is not an alarm" in click_verdict(page, "Cloud")
    records = sync_records(app)
    assert (records["missed"].boxes, records["missed"].tag) == ((MISSED,), None)
    assert (records["labelled"].boxes, records["labelled"].tag) == (LABELS, "cloud")
    select_view(page, "Everything that waits")


def test_a_moved_a_deleted_and_a_drawn_box_survive_a_refill_and_a_sync(app, page):
    editor = Editor(page, "labelled")
    editor.delete_box("smoke")
    expect(editor.labels).to_have_count(1)
    editor.select_box("fire")
    with editor.expect_save():
        editor.drag(128, 128, 128, 256)
    with editor.expect_save():
        editor.drag(*DRAWN)

    write_source(app.workspace, "later", {"new": build_toy_frame("fire")})
    assert refill_review_queue(app.workspace, app.model, 2) == 1
    moved, drawn = sync_records(app)["labelled"].boxes
    assert moved == build_approx_box("fire", (64, 192, 192, 320))
    assert drawn[1:] == pytest.approx(DRAWN, abs=6)


def test_review_serves_on_loopback_and_stops_all_its_processes(app):
    children = psutil.Process(app.process.pid).children(recursive=True)
    servers = [psutil.Process(app.process.pid), *children]
    sockets = [c for process in servers for c in process.net_connections()]
    listening = [c.laddr for c in sockets if c.status == "LISTEN"]
    assert app.port in {address.port for address in listening}
    assert {address.ip for address in listening} == {"127.0.0.1"}
    # A concurrent pipeline run must not stop the App's database when it exits.
    with run_mongod(app.workspace.state / "review"):
        pass
    assert "mongod" in {process.name() for process in find_processes_in(app.workspace.root)}
    app.process.send_signal(signal.SIGTERM)
    assert app.process.wait(60) == 0
    assert [p for p in children if p.is_running() and p.status() != psutil.STATUS_ZOMBIE] == []
