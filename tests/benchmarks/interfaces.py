"""The commands and the Python API, on small and large input: python -m tests.benchmarks.interfaces --help

It reads the public scans and LUNA16's tables in ../shared/data, and starts Orthanc as the PACS.
"""

import csv
import os
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from enum import StrEnum
from io import BytesIO
from pathlib import Path
from typing import Annotated

import typer
from pydicom import dcmread, uid

from pulmonode.plugin.demo.peers import free_port
from tests.benchmarks import loads, receiving
from tests.benchmarks.measure import command, run_as_installed, show
from tests.interop.orthanc import Orthanc
from tests.service import Service
from tests.support import PULMONODE, shared, wait_for

LISTED_STUDIES = 1000
COHORT = 6


class Part(StrEnum):
    PACS = "pacs"
    DATASETS = "datasets"
    PYTHON = "python"
    COMMANDS = "commands"


def time_command(what, *words, runs=1, statuses=(0,)):
    timings = [command(*PULMONODE, *words, statuses=statuses) for _ in range(runs)]
    show(what, [{"s": seconds, "peak GB": peak_mb / 1024} for seconds, peak_mb in timings])


def list_studies(orthanc, ct):
    """Studies of one image without pixels, on the 1st to the 25th of January 2020."""
    image = dcmread(loads.dicom_files(ct)[0], stop_before_pixels=True)
    image.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    files = []
    for number in range(LISTED_STUDIES):
        image.update({f"{level}InstanceUID": uid.generate_uid() for level in ("Study", "Series", "SOP")})
        image.update({"PatientID": f"L{number}", "StudyDate": f"202001{number % 25 + 1:02}"})
        image.save_as(buffer := BytesIO(), enforce_file_format=True)
        files.append(buffer.getvalue())
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda data: orthanc.request("instances", data), files))


def time_pacs(ct, scratch, runs):
    """Orthanc stalls for 40 ms on each message without TCP_NODELAY, which would hide our own time."""
    os.environ["TCP_NODELAY"] = "1"
    port = free_port()
    with Orthanc(scratch / "orthanc", DicomModalities={"us": ["PULMONODE", "127.0.0.1", port]}) as orthanc:
        list_studies(orthanc, ct)
        receiving.send(list(loads.copies(ct, scratch / "ct", 2)), "ORTHANC", orthanc.port)
        for number, method in enumerate(["move", "get"]):
            settings = {"pacs": {"address": orthanc.destination, "method": method}, "priors": {"fetch": False}}
            with Service(scratch / method, port=port, **settings) as service:
                if method == "move":
                    time_command("pacs echo", "pacs", "echo", "--config", service.config, runs=runs)
                    find = ["pacs", "find", *service.options]
                    time_command("pacs find, one patient", *find, "--patient", "L1", runs=runs)
                    january = ["--from", "2020-01-01", "--to", "2020-01-31"]
                    time_command(f"pacs find, {LISTED_STUDIES} studies in a month", *find, *january, runs=runs)
                start = time.perf_counter()
                what = f"pacs retrieve by {method}, {len(loads.dicom_files(ct))} slices"
                time_command(what, "pacs", "retrieve", "--patient", f"P{number}", *service.options)
                wait_for(lambda service=service: service.events("issue"))
                show("  until its result", [{"s": time.perf_counter() - start}])


def time_datasets(scratch, runs):
    scans = shared("ct")
    luna = shared("luna16")
    truth = ["--nodules", luna / "annotations.csv", "--excluded", luna / "annotations_excluded.csv"]
    for what, folder in {"1 scan": scans / "LIDC-IDRI-0003", "3 scans": scans}.items():
        dataset = scratch / what
        time_command(f"prepare scans, {what}", "prepare", "scans", folder, "--dataset", dataset, *truth, "--fold", 7)
        time_command(f"evaluate model, {what}", "evaluate", "model", dataset, "--out", scratch / f"{what} scored")
    time_command("validate, 3 scans", "validate", scans, "--truth", truth[1], "--out", scratch / "validated")
    all_series = scratch / "seriesuids.csv"
    with (luna / "scans.csv").open() as file:
        all_series.write_text("".join(f"{row['seriesuid']}\n" for row in csv.DictReader(file)))
    subset = shared("scorer_fixture")
    for marks, series in {
        subset / "marks.csv": subset / "seriesuids.csv",
        luna / "deeplung_marks.csv": all_series,
    }.items():
        what = f"evaluate marks, {len(series.read_text().split())} scans"
        time_command(
            what, "evaluate", "marks", marks, *truth, "--series", series, "--out", scratch / "marks", runs=runs
        )


def time_python(ct, scratch, runs):
    """In this process, which has not imported torch yet."""
    import SimpleITK as sitk

    import pulmonode

    def seconds(work, *arguments, **options):
        start = time.perf_counter()
        work(*arguments, **options)
        return time.perf_counter() - start

    show("pulmonode.analyze, the first call", [{"s": seconds(pulmonode.analyze, ct)}])
    show("pulmonode.Analyzer()", [{"s": seconds(pulmonode.Analyzer)} for _ in range(runs)])
    analyzer = pulmonode.Analyzer()
    image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(ct)))
    cohorts = {"DICOM": list(loads.copies(ct, scratch / "ct", COHORT))}
    sitk.WriteImage(image, scratch / "scan.nii.gz")
    cohorts["NIfTI"] = [shutil.copy(scratch / "scan.nii.gz", scratch / f"{number}.nii.gz") for number in range(COHORT)]
    rows = [
        {
            "a folder": seconds(analyzer.analyze, ct),
            "with its objects": seconds(analyzer.analyze, ct, out=scratch / f"out{run}"),
            "an image": seconds(analyzer.analyze, image),
        }
        for run in range(runs)
    ]
    show("Analyzer.analyze", rows)
    for kind, paths in cohorts.items():
        rows = []
        for _ in range(runs):
            singly_s = sum(seconds(analyzer.analyze, path) for path in paths)
            rows.append({"one by one": singly_s / COHORT, "as a cohort": seconds(analyzer.analyze, paths) / COHORT})
        show(f"{COHORT} scans in {kind}, seconds for each", rows)


def time_commands(scratch, runs):
    for words in (["--help"], ["train", "--help"]):
        time_command(" ".join(words), *words, runs=runs)
    with Service(scratch) as service:
        for words in (["doctor"], ["jobs", "list"], ["users", "list"], ["audit", "verify"]):
            time_command(" ".join(words), *words, *service.options, runs=runs, statuses=(0, 1))


def main(only: Annotated[list[Part] | None, typer.Option(help="[default: all]")] = None, runs: int = 3):
    parts = only or list(Part)
    ct = shared("ct/LIDC-IDRI-0350")
    run_as_installed()
    with tempfile.TemporaryDirectory() as folder:
        scratch = {part: Path(folder, part) for part in parts}
        for part_folder in scratch.values():
            part_folder.mkdir()
        if Part.COMMANDS in parts:
            time_commands(scratch[Part.COMMANDS], runs)
        if Part.PACS in parts:
            time_pacs(ct, scratch[Part.PACS], runs)
        if Part.DATASETS in parts:
            time_datasets(scratch[Part.DATASETS], runs)
        if Part.PYTHON in parts:
            time_python(ct, scratch[Part.PYTHON], runs)


if __name__ == "__main__":
    typer.run(main)
