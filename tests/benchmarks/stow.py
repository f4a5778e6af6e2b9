"""Slices a second by STOW-RS, to us and to Orthanc: python -m tests.benchmarks.stow CT

Both sync each file before they answer. The slices are uncompressed, and analysis is put off, as Orthanc does none.
"""

import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from itertools import product
from pathlib import Path
from shutil import rmtree
from urllib.parse import urlsplit

import typer

from pulmonode.plugin.demo.peers import free_port
from tests.benchmarks.loads import copies
from tests.benchmarks.measure import show
from tests.interop.orthanc import WebOrthanc
from tests.service import Service
from tests.stow import MULTIPART, multipart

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
            assert (response.read(), response.status)[1] == 200


def seconds_to_send(url, headers, studies):
    os.sync()
    start = time.perf_counter()
    with ThreadPoolExecutor(len(studies)) as senders:
        list(senders.map(lambda bodies: post(url, headers, bodies), studies))
    return time.perf_counter() - start


def main(ct: Path, runs: int = 5):
    slices, http_port = len(list(ct.iterdir())), free_port()
    ours = f"http://127.0.0.1:{http_port}/dicomweb"
    with (
        tempfile.TemporaryDirectory() as scratch,
        WebOrthanc(Path(scratch, "orthanc")) as orthanc,
        Service(Path(scratch), settle_s=3600, http_port=http_port) as service,
    ):
        service.cli("users", "invite", "gateway", "--role", "sender")
        token = service.cli("users", "token", "gateway", "--label", "benchmark", "--role", "sender").stdout.strip()
        bearer = {"Authorization": f"Bearer {token}"}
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
