"""How soon the study page shows a scan of 500 slices, how fast it scrolls, and how long an added nodule takes.

python -m tests.benchmarks.viewer [--jpeg-ls] [--runs 5]

The scan is LIDC-IDRI-0350, resampled to 500 slices. Each run starts the service anew, so the console has nothing in
memory. Chromium and the service share this machine.
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from playwright.sync_api import sync_playwright
from pydicom import uid

from pulmonode.dicom_node.series.pixels import decode
from pulmonode.dicom_node.series.stacks import build_stack
from pulmonode.models.imaging.volume import Volume, regrid
from pulmonode.plugin.demo import phantom
from pulmonode.plugin.demo.peers import free_port
from tests.benchmarks.measure import show
from tests.console.reading import drag, on_screen, open_study
from tests.service import Service
from tests.site import PASSWORD
from tests.support import QUIET_CHROMIUM, program, set_up_link, shared, study_in, wait_for

SLICES = 500
SCROLLED = 150
READING_S = 15  # A reader looks for a while before adding a nodule.

# Each step is taken once the last slice is on the screen, so every one of them is shown.
SCROLL = """async ([key, steps]) => {
  const caption = document.querySelector(".pane output");
  const start = performance.now();
  for (let step = 0; step < steps; step++) {
    const before = caption.value;
    document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
    while (caption.value === before) await new Promise(requestAnimationFrame);
  }
  return 1000 * steps / (performance.now() - start);
}"""


def long_scan(compressed):
    stack = build_stack(study_in(shared("ct/LIDC-IDRI-0350"))[0])
    hu = decode(stack).hu
    step = (len(hu) - 1) / (SLICES - 1)
    images = phantom.slices(
        Volume(hu[np.rint(step * np.arange(SLICES)).astype(int)], regrid(stack.affine, (step, 1, 1), 0))
    )
    for image in images if compressed else ():
        image.compress(uid.JPEGLSLossless, generate_instance_uid=False)
    return images


def scroll(page):
    """Slices a second, towards the farther end of the scan."""
    level = int(page.get_by_label("Slice").input_value())
    return page.evaluate(SCROLL, ["ArrowDown" if level < SLICES / 2 else "ArrowUp", SCROLLED])


def measure(page, url):
    page.goto(f"{url}/worklist")
    start = time.perf_counter()
    open_study(page, url, 1)
    figures = {"open, s": time.perf_counter() - start, "scroll at once, slices/s": scroll(page)}
    page.wait_for_timeout(1000 * READING_S)
    figures["scroll when loaded, slices/s"] = scroll(page)
    page.keyboard.press("m")
    figures["scroll a 10 mm MIP, slices/s"] = scroll(page)
    page.keyboard.press("m")

    # With the model's own nodule rejected, a drag across it has it outlined anew.
    page.locator(".jump").first.click()
    place = page.locator("li[aria-current]").evaluate("card => JSON.parse(card.dataset.place)")
    page.keyboard.press("r")
    page.wait_for_selector(".findings:not([aria-busy])")
    start_px, end_px = (on_screen(page, np.add(place, (x_mm, 0, 0))) for x_mm in (-3, 3))
    page.keyboard.press("i")
    start = time.perf_counter()
    drag(page, start_px, end_px)
    page.wait_for_selector("li[data-added]")
    figures["add a nodule, s"] = time.perf_counter() - start
    page.click("text=Discard my changes")
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jpeg-ls", action="store_true")
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    runs = []
    with TemporaryDirectory() as folder, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium", "chromium"), args=QUIET_CHROMIUM)
        page = browser.new_page(viewport={"width": 1440, "height": 860})
        page.set_default_timeout(300_000)
        service = Service(Path(folder), http_port=(port := free_port()))
        with service:
            service.push(long_scan(options.jpeg_ls))
            wait_for(lambda: service.events("draw"), 900)
            page.goto(set_up_link(service))
            for name, text in {"name": "reader", "password": PASSWORD, "again": PASSWORD}.items():
                page.fill(f"[name={name}]", text)
            page.click("text=Save and sign in")
            page.goto("about:blank")
        for _ in range(options.runs):
            with service:
                time.sleep(READING_S)  # The worker loads its model meanwhile.
                runs.append(measure(page, f"http://127.0.0.1:{port}"))
                page.goto("about:blank")
    show(f"{SLICES} slices, {'JPEG-LS' if options.jpeg_ls else 'uncompressed'}", runs)


if __name__ == "__main__":
    main()
