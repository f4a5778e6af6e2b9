"""A bounded, seeded fault run: senders push while every part is killed or taken away in turn."""

import os
import random
import re
import signal
import sqlite3
import subprocess
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

from pydicom import dcmread

from pulmonode.plugin.config.errors import UserError
from pulmonode.plugin.demo.peers import StandInPacs, free_port, push
from tests.interop.servers import Postgres, Redis
from tests.service import Service
from tests.support import PULMONODE, wait_for

SENDERS = 4
_AWAY_S = 2


class Site:
    """One machine with SQLite and its own worker, or `shared`: PostgreSQL, Redis and two separate workers."""

    def __init__(self, folder, shared, parts):
        self.folder, self.pacs_port, self.workers = folder, free_port(), []
        self.pacs = StandInPacs(folder / "pacs", self.pacs_port)
        parts.callback(lambda: self.pacs.close())
        self.servers = [parts.enter_context(kind()) for kind in (Postgres, Redis) if shared]
        settings = dict(zip(("database_url", "broker_url"), (server.url for server in self.servers), strict=False))
        settings |= {"local_worker": not shared, "send_to": self.pacs.destination, "lease_s": 6, "quiet_s": 3}
        self.service = parts.enter_context(Service(folder, **settings))
        parts.callback(self._stop_workers)
        self.workers = [self._start_worker() for _ in range(2 * shared)]

    def kill_service(self):
        self.service.process.kill()
        self.service.process.wait()
        self.service.__enter__()

    def kill_worker(self):
        if self.workers:
            (victim := self.workers.pop(0)).kill()
            victim.wait()
            self.workers.append(self._start_worker())
        else:
            with suppress(ProcessLookupError):
                os.kill(int(re.findall(r"worker (\d+) runs", self.service.log.read_text())[-1]), signal.SIGKILL)

    def drop_pacs(self):
        self.pacs.close()
        time.sleep(_AWAY_S)
        self.pacs = StandInPacs(self.folder / "pacs", self.pacs_port)

    def drop_database(self):
        if self.servers:
            self._bounce(self.servers[0])
        else:  # SQLite has no server to stop, so another program holds its write lock.
            with closing(sqlite3.connect(self.service.data / "pulmonode.db", timeout=60)) as connection:
                connection.execute("BEGIN EXCLUSIVE")
                time.sleep(_AWAY_S)

    def drop_broker(self):
        if self.servers:
            self._bounce(self.servers[1])
        else:  # The folder broker loses every message for a while.
            for _ in range(100 * _AWAY_S):
                for message in self.service.data.glob("broker/queue/*"):
                    message.unlink(missing_ok=True)
                time.sleep(0.01)

    def _bounce(self, server):
        server.stop()
        time.sleep(_AWAY_S)
        server.start()

    def _start_worker(self):
        with self.service.log.open("a") as log:
            command = [*PULMONODE, "worker", *map(str, self.service.options)]
            return subprocess.Popen(command, stderr=log, env=os.environ | {"OMP_NUM_THREADS": "1"})

    def _stop_workers(self):
        for worker in self.workers:
            worker.terminate()
            worker.wait(60)


def fault_run(folder, new_study, shared, series, rounds, seed=0):
    """Push `series` studies during `rounds` of all five faults, then check that nothing was lost or doubled."""
    rng = random.Random(seed)
    with ExitStack() as parts:
        site = Site(folder, shared, parts)
        kinds = [site.kill_service, site.kill_worker, site.drop_pacs, site.drop_database, site.drop_broker]
        faults = [fault for _ in range(rounds) for fault in rng.sample(kinds, len(kinds))]
        studies = []
        with ThreadPoolExecutor(SENDERS) as senders:
            for turn, fault in enumerate(faults):
                numbers = range(turn, series, len(faults))
                studies += [senders.submit(_send, site.service, new_study, number) for number in numbers]
                time.sleep(rng.uniform(0.3, 4))
                fault()
        wait_for(lambda: _settled(site.service), 120 + 5 * series)
        return _check(site, [study.result() for study in studies])


def _send(service, new_study, number):
    """Like a scanner: an image is sent until it is acknowledged, and then never again."""
    images = new_study(PatientID=f"FAULT-{number}")
    study = images[0].StudyInstanceUID

    def unacknowledged():
        while images:
            yield images[0]
            del images[0]

    for _ in range(400):
        with suppress(UserError, RuntimeError):
            push(unacknowledged(), {(images[0].SOPClassUID, images[0].file_meta.TransferSyntaxUID)}, service.port)
        if not images:
            return study
        time.sleep(0.5)
    raise AssertionError("the service never took the series")


def _settled(service):
    open_work = [
        "series WHERE receiving",
        "job WHERE due_at IS NOT NULL",
        "revision WHERE hold = 'released'",
        "delivery WHERE due_at IS NOT NULL",
    ]
    return not service.query(" UNION ".join(f"SELECT 1 FROM {rows}" for rows in open_work))


def _check(site, studies):
    at_pacs = defaultdict(list)
    for path in (site.folder / "pacs").iterdir():
        item = dcmread(path)
        at_pacs[item.StudyInstanceUID].append(item)
    events = {action: site.service.events(action) for action in ("receive", "analyze", "issue", "deliver", "claim")}
    for study in studies:
        own = {action: [event for event in found if event["study_uid"] == study] for action, found in events.items()}
        reports = {item.SOPInstanceUID: item for item in at_pacs[study] if item.Modality == "SR"}
        replaced = {
            earlier.ReferencedSeriesSequence[0].ReferencedSOPSequence[0].ReferencedSOPInstanceUID
            for report in reports.values()
            for earlier in report.get("PredecessorDocumentsSequence", [])
        }
        (latest,) = reports.keys() - replaced
        assert (latest, own["issue"][-1]["status"]) == (own["issue"][-1]["objects"]["sr"], "analyzed")
        assert not any("only part" in warning for warning in own["analyze"][-1]["warnings"])
        assert max(Counter((item.SeriesNumber, item.InstanceNumber) for item in at_pacs[study]).values()) == 1
        stored = {item.SOPInstanceUID for item in at_pacs[study]}
        assert stored == {uid for event in own["issue"] for uid in event["objects"].values()}
        assert stored == {event["sop_uid"] for event in own["deliver"] if event["outcome"] == "success"}
        assert own["receive"][-1]["instances_held"] == 56
    assert "unbroken" in site.service.cli("audit", "verify").stdout
    assert not re.search("FAULT-|secret", site.service.log.read_text() + str(site.service.events("start")))
    return {"studies": len(studies)} | {action: len(found) for action, found in events.items()}
