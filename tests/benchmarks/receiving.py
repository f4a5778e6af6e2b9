"""Slices a second from DCMTK's storescu, to us and to Orthanc. Both sync each file before they acknowledge it."""

import os
import signal
import subprocess
import time
from unittest.mock import patch

from tests.benchmarks.loads import copies
from tests.interop.orthanc import Orthanc
from tests.service import Service
from tests.support import program

SENDERS = (1, 4)


def send(folders, title, port):
    """Slices a second, with one sender for each folder."""
    command = [program("storescu", "dcmtk"), "-xt", "-aec", title, "+sd", "127.0.0.1", str(port)]
    # The files are read first, or the first receiver would wait for the senders' disk, and the second would not.
    slices = sum(bool(path.read_bytes()) for folder in folders for path in folder.iterdir())
    os.sync()
    start = time.perf_counter()
    senders = [subprocess.Popen([*command, folder]) for folder in folders]
    assert not any(sender.wait() for sender in senders)
    return slices / (time.perf_counter() - start)


def compare(ct, scratch, runs):
    """Uncompressed, as scanners send. Our worker is paused, as Orthanc reads and analyses nothing.

    DCMTK's code, in storescu and in Orthanc, stalls for 40 ms on each slice unless TCP_NODELAY is set.
    """
    plan = [(1, "1", runs), (4, "1", runs), (1, "0", 1)]
    studies = iter(
        list(copies(ct, scratch / "ct", sum(senders * count for senders, _, count in plan), decompress=True))
    )
    for senders, no_delay, count in plan:
        own, rows = scratch / f"{senders}-{no_delay}", []
        with (
            patch.dict(os.environ, TCP_NODELAY=no_delay),
            Orthanc(own / "orthanc") as orthanc,
            Service(own, settle_s=3600) as service,
        ):
            os.kill(service.worker_pid(), signal.SIGSTOP)  # The service kills it at its end.
            for batch in ([next(studies) for _ in range(senders)] for _ in range(count)):
                ours, theirs = send(batch, "PULMONODE", service.port), send(batch, "ORTHANC", orthanc.port)
                rows.append({"slices/s": ours, "Orthanc": theirs, "times as fast": ours / theirs})
        yield f"{senders} sending, TCP_NODELAY={no_delay}", rows
