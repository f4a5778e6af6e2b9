"""The headline figures, beside MONAI, Orthanc and an earlier release: python -m tests.benchmarks.speed --help

Each figure is a median, with the lowest and highest of its runs in brackets. The contenders take turns.
"""

import json
import shlex
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from enum import StrEnum
from pathlib import Path
from statistics import geometric_mean, median
from typing import Annotated

import typer
from pydicom import dcmread

from pulmonode.plugin.demo.peers import push
from tests.benchmarks import loads, receiving
from tests.benchmarks.measure import command, memory_mb, run_as_installed, show
from tests.interop.orthanc import Orthanc
from tests.service import Service
from tests.support import PULMONODE, read_findings, run, wait_for

PACED_SLICES = 484
PACE_S = 0.02
MEMORY_SLICES = 500


class Part(StrEnum):
    ANALYZE = "analyze"
    ARRIVAL = "arrival"
    RECEIVING = "receiving"
    LONG = "long"
    ENDURANCE = "endurance"


HEADLINES = [Part.ANALYZE, Part.ARRIVAL, Part.RECEIVING]


def describe(ct):
    paths = loads.dicom_files(ct)
    header = dcmread(paths[0], stop_before_pixels=True)
    syntax = header.file_meta.TransferSyntaxUID
    return (
        f"{ct.name}, {len(paths)} x {header.SliceThickness:g} mm, {syntax.keyword if syntax.is_compressed else 'plain'}"
    )


def time_analyze(ct, release=PULMONODE):
    with tempfile.TemporaryDirectory() as out:
        seconds, peak_mb = command(*release, "analyze", ct, "--out", out)
        (summary,) = (found for found in read_findings(Path(out)).values() if found["status"] == "analyzed")
    timings_s = summary["timings_s"]
    return timings_s | {"command": seconds, "start-up": seconds - timings_s["total"], "peak GB": peak_mb / 1024}


def compare_analysis(folders, monai, before, runs):
    """A block of MONAI's takes the same time in every scan, so the median of all is used. `before` gets two scans."""
    ours = {}
    theirs = {}
    for ct in folders:
        ours[ct] = []
        earlier = []
        for _ in range(runs):
            ours[ct].append(time_analyze(ct))
            if before and ct in folders[:2]:
                earlier.append(time_analyze(ct, before))
        show(describe(ct), ours[ct])
        if earlier:
            show("  the earlier release", earlier)
            pairs = zip(ours[ct], earlier, strict=True)
            show(
                "  ours over its", [{key: now[key] / then[key] for key in ("total", "start-up")} for now, then in pairs]
            )
        if monai:
            theirs[ct] = json.loads(run(*monai, ct).stdout)
    if not monai:
        return
    show("MONAI", [{"one block": timing["block_s"]} for timing in theirs.values()])
    block_s = median(timing["block_s"] for timing in theirs.values())
    ratios = {}
    for ct, timing in theirs.items():
        monai_s = timing["read_s"] + timing["blocks"] * block_s
        ratios[ct] = [monai_s / row["total"] for row in ours[ct]]
        show(f"{ct.name}, MONAI {monai_s:.0f} s", [{"times as fast": ratio} for ratio in ratios[ct]])
    by_run = zip(*ratios.values(), strict=True)
    show(f"{len(folders)} scans", [{"geometric mean": geometric_mean(row), "lowest": min(row)} for row in by_run])


class Line:
    """A service between a scanner and Orthanc. Each copy of a scan is another patient's, so nothing is compared."""

    def __init__(self, service, orthanc):
        self.service = service
        self.orthanc = orthanc
        self.sent = 0

    def send_paced(self, folder):
        """Returns when the last slice was acknowledged."""
        images = [dcmread(path) for path in loads.dicom_files(folder)]
        acknowledged = []

        def paced():
            start = time.perf_counter()
            for index, image in enumerate(images):
                time.sleep(max(start + index * PACE_S - time.perf_counter(), 0))
                yield image
            acknowledged.append(time.perf_counter())

        self.sent += 1
        push(paced(), {(images[0].SOPClassUID, images[0].file_meta.TransferSyntaxUID)}, self.service.port)
        return acknowledged[0]

    def send_at_once(self, folder):
        self.sent += 1
        return receiving.send([folder], "PULMONODE", self.service.port)

    def await_reports(self):
        """Returns when the last one was in Orthanc, once the pictures are too."""
        while len(self.orthanc.find(Modality="SR")) < self.sent:
            assert self.service.process.poll() is None
            time.sleep(0.02)
        arrived = time.perf_counter()
        unfinished = "SELECT 1 FROM job WHERE state != 'done' UNION SELECT 1 FROM delivery WHERE delivered_at IS NULL"
        wait_for(lambda: not self.service.query(unfinished))
        time.sleep(0.5)
        return arrived


def compare_arrival(ct, scratch, releases, runs):
    paced = loads.thinner(ct, scratch / "paced", PACED_SLICES, jpeg_ls=True)
    paced_copies = list(loads.copies(paced, scratch / "paced copies", runs + 1))
    plain_copies = list(loads.copies(ct, scratch / "plain copies", 3, decompress=True, patient="PLAIN"))
    large = loads.thinner(plain_copies.pop(), scratch / "large", MEMORY_SLICES)
    for name, release in releases.items():
        with (
            Orthanc(scratch / name / "orthanc") as orthanc,
            Service(scratch / name, "--send-to", orthanc.destination, command=release) as service,
        ):
            line = Line(service, orthanc)
            alone = line.send_at_once(plain_copies[0])
            line.await_reports()
            rows = []
            for folder in paced_copies[:runs]:
                last_slice = line.send_paced(folder)
                waited_s = line.await_reports() - last_slice
                analyze_s = time_analyze(paced, release)["total"]
                rows.append({"last slice to SR": waited_s, "analyze": analyze_s, "ratio": waited_s / analyze_s})
            show(f"{name}, {PACED_SLICES} JPEG-LS slices {PACE_S * 1000:.0f} ms apart", rows)
            line.send_at_once(large)
            line.await_reports()
            show(
                f"{name}, after {MEMORY_SLICES} slices",
                [{"the worker's peak GB": memory_mb(service.worker_pid()) / 1024}],
            )
            with ThreadPoolExecutor() as scanner:
                first = scanner.submit(line.send_paced, paced_copies[-1])
                time.sleep(2)
                second = line.send_at_once(plain_copies[1])
                first.result()
            line.await_reports()
            show(f"{name}, a sender's slices/s", [{"alone": alone, "beside the paced one": second}])


def endure(ct, scratch, scans, group=25):
    """The worker's memory after each scan of a run in which no two have the same size."""
    with Service(scratch, keep_images_days=0, settle_s=0.1) as service:
        worker = service.worker_pid()
        rows = []
        for done, study in enumerate(loads.copies(ct, scratch / "ct", scans, zoom=0.12), 1):
            receiving.send([study], "PULMONODE", service.port)
            shutil.rmtree(study)
            wait_for(lambda done=done: len(service.query("SELECT id FROM job WHERE state = 'done'")) == done)
            time.sleep(0.2)
            rows.append({"worker GB": memory_mb(worker, "VmRSS") / 1024, "peak GB": memory_mb(worker) / 1024})
            if done % group == 0:
                yield f"{done - group + 1} to {done}", rows[-group:]


def main(
    folders: Annotated[list[Path], typer.Argument(help="One CT series each. Parts after analyze take the first.")],
    monai: Annotated[str, typer.Option(help="The command that runs monai_retinanet.py.")] = "",
    before: Annotated[str, typer.Option(help="The command that runs an earlier release.")] = "",
    only: Annotated[list[Part] | None, typer.Option(help="[default: analyze, arrival and receiving]")] = None,
    runs: int = 3,
):
    parts = only or HEADLINES
    first = folders[0]
    releases = {"now": PULMONODE} | ({"before": shlex.split(before)} if before else {})
    run_as_installed()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        if Part.ANALYZE in parts:
            for release in releases.values():  # Compiles the modules, and brings the libraries into memory.
                time_analyze(min(folders, key=lambda ct: len(list(ct.iterdir()))), release)
            compare_analysis(folders, shlex.split(monai), releases.get("before"), runs)
        if Part.ARRIVAL in parts:
            compare_arrival(first, scratch / "arrival", releases, runs)
            shutil.rmtree(scratch / "arrival")
        if Part.RECEIVING in parts:
            for what, rows in receiving.compare(first, scratch / "receiving", runs):
                show(what, rows)
        if Part.LONG in parts:
            long = loads.thinner(first, scratch / "long", 2500)
            show("2,500 slices", [time_analyze(long) for _ in range(runs)])
        if Part.ENDURANCE in parts:
            for scans, rows in endure(first, scratch / "endurance", 200):
                show(f"scans {scans}", rows)


if __name__ == "__main__":
    typer.run(main)
