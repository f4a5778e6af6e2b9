"""Slices a second by STOW-RS, to us and to Orthanc: python -m tests.benchmarks.stow CT

Both sync each file before they answer. The slices are uncompressed. Our worker is paused, as Orthanc reads nothing.
"""

import os
import signal
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from itertools import product
from pathlib import Path
from shutil import rmtree
from urllib.parse import urlsplit

import httpx
import typer

from pulmonode.plugin.demo.peers import free_port
from tests.benchmarks.loads import copies
from tests.benchmarks.measure import show
from tests.interop.orthanc import WebOrthanc
from tests.service import Service
from tests.stow import MULTIPART, multipart, sender_token
from tests.support import wait_for

SENDERS = (1, 4)


def bodies_of(folder, whole_series):
    files = [path.read_bytes() for path in folder.iterdir()]
    rmtree(folder)
    return [b"".join(multipart(part)) for part in ([files] if whole_series else [[data] for data in files])]


def post(url, headers, bodies):
    with closing(HTTPConnection(urlsplit(url).netloc)) as connection:
        for body in bodies:
            connection.request("POST", f"{urlsplit(url).path}/studies", body, MULTIPART | headers)
            response = connection.getresponse()
            answer = response.read()
            assert response.status == 200, answer


def seconds_to_send(url, headers, studies):
    os.sync()
    start = time.perf_counter()
    with ThreadPoolExecutor(len(studies)) as senders:
        list(senders.map(lambda bodies: post(url, headers, bodies), studies))
    return time.perf_counter() - start


def main(ct: Path, runs: int = 3):
    slices, http_port = len(list(ct.iterdir())), free_port()
    ours = f"http://127.0.0.1:{http_port}/dicomweb"
    with (
        tempfile.TemporaryDirectory() as scratch,
        WebOrthanc(Path(scratch, "orthanc")) as orthanc,
        Service(Path(scratch), settle_s=3600, http_port=http_port) as service,
    ):
        os.kill(service.worker_pid(), signal.SIGSTOP)  # The service kills it at its end.
        bearer = sender_token(service.database)
        wait_for(lambda: httpx.get(f"http://127.0.0.1:{http_port}/healthz", timeout=60))
        folders = copies(ct, Path(scratch, "ct"), 2 * runs * sum(SENDERS), decompress=True)
        for whole_series, senders in product((True, False), SENDERS):
            rows = []
            for _ in range(runs):
                studies = [bodies_of(next(folders), whole_series) for _ in range(senders)]
                our_s, their_s = seconds_to_send(ours, bearer, studies), seconds_to_send(orthanc.web_url, {}, studies)
                sent = slices * senders
                rows.append({"slices/s": sent / our_s, "Orthanc": sent / their_s, "times as fast": their_s / our_s})
            show(f"{senders} sending, a {'series' if whole_series else 'slice'} in each request", rows)


if __name__ == "__main__":
    typer.run(main)
