"""Make a data folder with a released version, for test_upgrades.py. In a checkout of that release:

    PYTHONPATH=. python -P /path/to/make.py /path/to/VERSION.tar.xz

The service runs on the generated phantom, with its PACS away. Each study is named by its accession number.
"""

import importlib
import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np

phantom = importlib.import_module("plugin.demo.phantom")
Service = importlib.import_module("tests.service").Service
wait_for = importlib.import_module("tests.support").wait_for

HAS_CONSOLE = Path("plugin/console").is_dir()
TISSUES_HU = np.array([-1000, -860, -600, -350, -100, 40, 300, 600], np.int16)
SERVE = "import runpy, socket; socket.gethostname = lambda: 'node'; runpy.run_module('plugin', run_name='__main__')"


def chest(first_mm=20, **fields):
    """Without noise, so that the archive is small."""
    volume = phantom.chest([phantom.Ball((-88, 22, 30), first_mm), phantom.Ball((92, 38, -20), 16)], 128, 5)
    volume.hu[:] = TISSUES_HU[abs(volume.hu[..., None] - TISSUES_HU).argmin(axis=-1)]
    volume.affine[:3] *= 0.6
    return relabelled(phantom.slices(volume), **{"StudyDate": "20220101"} | fields)


def relabelled(images, **fields):
    for image in images:
        image.update(fields)
    return images


def send(service, images):
    closed = len(service.events("receive"))
    service.push(images)
    wait_for(lambda: len(service.events("receive")) > closed)
    wait_for(lambda: not service.query("SELECT 1 FROM job WHERE due_at IS NOT NULL"))
    wait_for(lambda: not service.query("SELECT 1 FROM revision WHERE to_route"))


def review(data, study):
    site = importlib.import_module("tests.site").Site(data)
    reader = site.user("ada", "reader")
    nodules = reader.get(f"/api/v1/studies/{study}", headers=reader.bearer).json()["findings"]["nodules"]
    assert len(nodules) > 1
    verdicts = {"revision": 1, "accepted": [1], "rejected": [nodule["number"] for nodule in nodules[1:]]}
    reader.post(f"/api/v1/studies/{study}/review", json=verdicts, headers=reader.bearer).raise_for_status()
    site.database.engine.dispose()


def fill(folder):
    settings = {"send_to": "PACS@127.0.0.1:9", "quiet_s": 1, "hold_older_than_days": 8000}
    service = Service(folder, command=[sys.executable, "-P", "-c", SERVE], **settings)
    with service:
        send(service, chest(AccessionNumber="EARLIER", PatientID="A", StudyDate="20210101"))
        send(service, chest(26, AccessionNumber="LATER", PatientID="A"))
        send(service, chest(AccessionNumber="HELD", PatientID="H", StudyDate="19900101"))
        images = chest(AccessionNumber="CORRECTED", PatientID="WRONG")
        send(service, images)
        send(service, relabelled(images, PatientID="RIGHT"))
        images = chest(AccessionNumber="COLLIDED", PatientID="FIRST", PatientName="First^Patient")
        send(service, images)
        send(service, chest(PatientID="SECOND", StudyInstanceUID=images[0].StudyInstanceUID)[:1])
        images = chest(AccessionNumber="REFUSED", PatientID="R")
        send(service, images[:25] + images[26:])
    if HAS_CONSOLE:
        review(service.data, 2)
    return service.data


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    os.environ["LOGNAME"] = "pulmonode"
    folder = Path(tempfile.mkdtemp(prefix="pulmonode-"))
    data = fill(folder)
    with tarfile.open(sys.argv[1], "w:xz", preset=9) as archive:
        for path in sorted(data.iterdir()):
            archive.add(path, path.name, filter=anonymous)
    shutil.rmtree(folder)
