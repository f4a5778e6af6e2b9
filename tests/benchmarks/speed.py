"""Time `analyze` and the service on folders of CT: python -m tests.benchmarks.speed FOLDER..."""

import resource
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from tests.interop.orthanc import Orthanc
from tests.service import Service
from tests.support import PULMONODE, program, read_findings, run, wait_for

RUNS = 3


def time_analyze(ct, scratch):
    start = time.perf_counter()
    run(*PULMONODE, "analyze", ct, "--out", scratch / "out")
    wall_s = time.perf_counter() - start
    (summary,) = read_findings(scratch / "out").values()
    return summary["timings_s"] | {"command": wall_s}


def time_service(ct, scratch):
    with Orthanc(scratch / "orthanc") as orthanc, Service(scratch, "--send-to", orthanc.destination) as service:
        start = time.perf_counter()
        run(program("storescu", "dcmtk"), "-xt", "-aec", "PULMONODE", "+sd", "127.0.0.1", service.port, ct)
        last_slice = time.perf_counter()
        wait_for(lambda: orthanc.find(Modality="SR"))
        slices_a_second = len(list(ct.iterdir())) / (last_slice - start)
        return {"last slice to PACS": time.perf_counter() - last_slice, "slices/s": slices_a_second}


def main():
    for ct in map(Path, sys.argv[1:]):
        runs = []
        for _ in range(RUNS):
            with tempfile.TemporaryDirectory() as scratch:
                runs.append(time_analyze(ct, Path(scratch)) | time_service(ct, Path(scratch)))
        medians = ", ".join(f"{step} {median(one[step] for one in runs):.2f}" for step in runs[0])
        peak_gb = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6
        print(f"{ct.name}, median of {RUNS}: {medians}; peak so far {peak_gb:.2f} GB", file=sys.stderr)


if __name__ == "__main__":
    main()
