"""Helpers that the tests share."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from pydicom import dcmread

from pulmonode.dicom_node.series.files import find_series, walk

ROOT = Path(__file__).parents[1]
VENV_BIN = Path(sys.executable).parent
PULMONODE = [sys.executable, "-P", "-m", "pulmonode"]
KNOWN_OBJECTS = ("Comprehensive3DSR", "Segmentation", "KeyObjectSelection", "SCImage", "Grayscale", "EncapsulatedPDF")
QUIET_CHROMIUM = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
# LUNA16's reference nodules of LIDC-IDRI-0003, as (x, y, z, diameter).
NODULES_0003 = np.array([[72.3, 76.9, -190.5, 21.5], [23.5, -47.6, -172.3, 8.8], [-47.4, -30.2, -169.6, 12.8]])


def missing(reason):
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


def shared(name):
    path = ROOT.parent / "shared" / "data" / name
    return path if path.exists() else missing(f"needs the public test data at ../shared/data/{name}")


def program(name, package):
    """A system program. pynetdicom puts look-alikes of DCMTK's into every venv, so only system folders count."""
    found = shutil.which(name, path="/usr/bin:/usr/sbin:/opt/homebrew/bin")
    return found or missing(f"needs {name}: install the package {package}")


def run(*command, ok=(0,), **options):
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True, timeout=900, **options)
    assert done.returncode in ok, done.stdout + done.stderr
    return done


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return found


def save(images, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for number, image in enumerate(images, len(list(folder.iterdir()))):
        image.save_as(folder / f"IM{number}", enforce_file_format=True)
    return folder


def study_in(folder):
    (study,) = find_series(walk([folder])).studies.values()
    return study


def analyze_folder(analyzer, folder, out=None):
    """Each series' findings, by its UID."""
    from pulmonode.plugin.analysis.cohort import Cohort

    return {findings.series_uid: findings for findings in Cohort(analyzer, [folder], out).findings()}


def read_findings(out):
    return {path.parent.name: json.loads(path.read_text()) for path in out.glob("*/findings.json")}


def centers(summary):
    return np.array([nodule["center_lps_mm"] for nodule in summary["nodules"]]).reshape(-1, 3)


def nearest_mm(truth, found):
    """For each true point, the distance to the nearest found one."""
    return np.linalg.norm(np.asarray(truth)[:, None, :3] - np.asarray(found)[None], axis=2).min(axis=1)


def set_up_link(service):
    return re.findall(r"http\S+/welcome/\S+", service.log.read_text())[-1]


def comments(sr):
    return " ".join(element.value for element in sr.iterall() if element.keyword == "TextValue")


def dciodvfy_errors(path):
    report = run(program("dciodvfy", "dicom3tools"), path, ok=(0, 1), errors="replace").stderr
    assert any(kind in report for kind in KNOWN_OBJECTS), report
    return [line for line in report.splitlines() if line.startswith("Error")]


def next_result(pacs, *awaited):
    """The next result at a stand-in PACS, by modality: up to its SR, and then the pictures that are there or awaited.

    Late pictures of the result before it are passed over.
    """
    objects = {}
    while not {"SR", *awaited} <= objects.keys() or _modalities_waiting(pacs)[:1] in (["OT"], ["PR"], ["DOC"]):
        dataset = dcmread(pacs.arrived.get(timeout=120))
        if "SR" in objects or dataset.Modality not in ("OT", "PR", "DOC"):
            objects[dataset.Modality] = dataset
    return objects


def has_further_report(pacs):
    return "SR" in _modalities_waiting(pacs)


def _modalities_waiting(pacs):
    with pacs.arrived.mutex:
        return [path.name.split(".")[0] for path in pacs.arrived.queue]
