"""What the tests of a reader's work share."""

from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from socket import create_server
from threading import Thread

import numpy as np
import uvicorn

from tests.site import PASSWORD
from tests.support import wait_for


def blind_to(analyzer, *places_lps_mm):
    """A model whose search misses the nodules at these places."""
    pipeline = copy(analyzer.pipeline)

    def nodules(*arguments):
        found = analyzer.pipeline.nodules(*arguments)
        return [nodule for nodule in found if np.linalg.norm(places_lps_mm - nodule.center_lps_mm, axis=1).min() > 8]

    object.__setattr__(pipeline, "nodules", nodules)
    return replace(analyzer, pipeline=pipeline)


def share_networks(site):
    """The console takes the site's model, and does not load its own."""
    site.app.state.site.scans.analyzer = site.analyzer
    return site


def nodule_at(findings, place_lps_mm):
    (nodule,) = (
        nodule
        for nodule in findings["nodules"]
        if np.linalg.norm(np.subtract(nodule["center_lps_mm"], place_lps_mm)) < 5
    )
    return nodule


@contextmanager
def served(site):
    """The site's console on a free port of its own. Yields the address."""
    server = uvicorn.Server(uvicorn.Config(site.app, log_config=None, timeout_graceful_shutdown=30))
    with create_server(("127.0.0.1", 0)) as listener:
        thread = Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            wait_for(lambda: server.started)
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


def sign_in(page, name):
    page.fill("[name=name]", name)
    page.fill("[name=password]", PASSWORD)
    page.keyboard.press("Enter")


def open_study(page, url, study, name=None):
    page.goto(f"{url}/studies/{study}")
    if name:
        sign_in(page, name)
    page.wait_for_selector(".viewer[data-ready]")


def on_screen(page, lps_mm):
    """Scroll the main pane to a point of the scan, and return where the window shows it."""
    panes = page.locator(".panes").first
    geometry = page.evaluate("url => fetch(url).then((answer) => answer.json())", panes.get_attribute("data-scan"))
    level, row, column = np.array(geometry["to_index"]) @ [*lps_mm, 1]
    panes.get_by_label("Slice").fill(str(round(level)))
    panes.locator("output").first.get_by_text(geometry["image_names"][round(level)]).wait_for()
    box = panes.locator("canvas").first.bounding_box()
    _, rows, columns = geometry["shape"]
    return box["x"] + (column + 0.5) / columns * box["width"], box["y"] + (row + 0.5) / rows * box["height"]


def drag(page, start, end, button="left"):
    page.mouse.move(*start)
    page.mouse.down(button=button)
    page.mouse.move(*end, steps=3)
    page.mouse.up(button=button)
