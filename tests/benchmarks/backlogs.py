"""From a live scan's last image to its SR at the PACS, behind large backlogs: python -m tests.benchmarks.backlogs"""

import tempfile
import time
from contextlib import closing
from datetime import date
from pathlib import Path
from statistics import median

from pulmonode.plugin.demo import phantom
from tests.backlog import refused_deliveries, waiting_back_fills
from tests.peers import ABORT, WITHOUT_KEY_IMAGES, FussyPacs
from tests.service import Service
from tests.support import next_result, wait_for

BACKLOG = 2000
RUNS = 5


def time_live_scan(service, pacs, volume, number):
    """Its seconds, and how many other jobs started between its arrival and its own."""
    images = phantom.slices(volume)
    for image in images:
        image.update({"PatientID": f"LIVE-{number}", "StudyDate": f"{date.today():%Y%m%d}"})
    service.push(images)
    start = time.perf_counter()
    next_result(pacs)
    seconds = time.perf_counter() - start
    received, claimed = (service.events(action, images[0].StudyInstanceUID)[0] for action in ("receive", "claim"))
    return seconds, sum(received["id"] < event["id"] < claimed["id"] for event in service.events("claim"))


def compare(what, volume, pile_up, **behaviour):
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(FussyPacs(Path(folder) / "pacs", **behaviour)) as pacs,
        Service(Path(folder), send_to=pacs.destination) as service,
    ):
        alone = [time_live_scan(service, pacs, volume, number)[0] for number in range(RUNS)]
        wait_for(lambda: not service.query("SELECT 1 FROM delivery WHERE state = 'pending'"))
        pile_up(service.database, 1, BACKLOG)
        behind, passed_by = zip(*(time_live_scan(service, pacs, volume, RUNS + n) for n in range(RUNS)), strict=True)
        (left,) = service.query(
            "SELECT (SELECT count(*) FROM job WHERE state = 'queued') AS jobs,"
            " (SELECT count(*) FROM delivery WHERE state = 'refused') AS refused"
        )
    print(
        f"{what}: {median(alone):.2f} s alone, {median(behind):.2f} s behind them (at most {max(behind):.2f} s); "
        f"other jobs that started first: {list(passed_by)}; still there: {dict(left)}",
        flush=True,
    )


if __name__ == "__main__":
    chest = phantom.chest(pixels=256, step_mm=2.5)
    compare(f"{BACKLOG} back-fill jobs", chest, waiting_back_fills)
    compare(f"{BACKLOG} objects of a refused class", chest, refused_deliveries, classes=WITHOUT_KEY_IMAGES)
    compare(f"{BACKLOG} objects that the PACS aborts on", chest, refused_deliveries, OT=ABORT)
