"""A bounded, seeded fault run: senders push, collide and correct, while every part fails in turn."""

import os
import random
import re
import resource
import signal
import sqlite3
import subprocess
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from copy import deepcopy
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

from pydicom import dcmread
from sqlalchemy import select

from pulmonode.plugin.config.errors import UserError
from pulmonode.plugin.db.tables import DeliveryState, Study
from pulmonode.plugin.demo.peers import free_port, push
from pulmonode.plugin.workflow.outbound import deliveries
from tests.interop.servers import Postgres, Redis
from tests.peers import ABORT, WITHOUT_KEY_IMAGES, FussyPacs
from tests.service import Service
from tests.support import PULMONODE, wait_for

SENDERS = 4
_AWAY_S = 2
_FULL_S = 6
_NO_ROOM = (4096, resource.RLIM_INFINITY)


class Patient(NamedTuple):
    """Who must end with a result, on which side their nodule is, and under which IDs earlier revisions may be."""

    study_uid: str
    patient_id: str
    side: str
    former_id: str | None = None


class Site:
    """One machine with SQLite and its own worker, or `shared`: PostgreSQL, Redis and two separate workers."""

    def __init__(self, folder, shared, parts):
        self.folder, self.pacs_port, self.workers = folder, free_port(), []
        self.refusals = cycle([{"classes": WITHOUT_KEY_IMAGES}, {"OT": ABORT}])
        self.pacs = FussyPacs(folder / "pacs", self.pacs_port, **next(self.refusals))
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
            for pid in self._worker_pids():
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)

    def is_settled(self, open_states):
        self.revive_workers()
        return _settled(self.service, open_states)

    def revive_workers(self):
        """As systemd would: one that starts while the database is away ends at once."""
        self.workers = [worker if worker.poll() is None else self._start_worker() for worker in self.workers]

    def drop_pacs(self):
        self.pacs.close()
        time.sleep(_AWAY_S)
        self.pacs = FussyPacs(self.folder / "pacs", self.pacs_port, **next(self.refusals))

    def mend_pacs(self):
        self.pacs.close()
        self.pacs = FussyPacs(self.folder / "pacs", self.pacs_port)
        with self.service.database.write() as session:
            deliveries.retry_all_now(session, self.pacs.destination)

    def fill_disk(self):
        """No process of ours can write past the start of a file, which fills no real disk."""
        for limit, seconds in ((_NO_ROOM, _FULL_S), (resource.getrlimit(resource.RLIMIT_FSIZE), 0)):
            for pid in (self.service.process.pid, *self._worker_pids()):
                with suppress(ProcessLookupError):
                    resource.prlimit(pid, resource.RLIMIT_FSIZE, limit)
            time.sleep(seconds)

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

    def _worker_pids(self):
        pids = [worker.pid for worker in self.workers]
        for children in Path(f"/proc/{self.service.process.pid}/task").glob("*/children"):
            with suppress(OSError):  # The thread has ended.
                pids += map(int, children.read_text().split())
        return pids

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
    """Push `series` studies during `rounds` of all six faults, then check that nothing was lost, doubled or swapped."""
    rng = random.Random(seed)
    with ExitStack() as parts:
        site = Site(folder, shared, parts)
        kinds = [site.kill_service, site.kill_worker, site.drop_pacs, site.drop_database, site.drop_broker]
        kinds.append(site.fill_disk)
        faults = [fault for _ in range(rounds) for fault in rng.sample(kinds, len(kinds))]
        sendings = []
        with ThreadPoolExecutor(SENDERS) as senders:
            for turn, fault in enumerate(faults):
                numbers = range(turn, series, len(faults))
                sendings += [senders.submit(_send_study, site.service, new_study, number) for number in numbers]
                time.sleep(rng.uniform(0.3, 4))
                fault()
                site.revive_workers()
        patients = [patient for sending in sendings for patient in sending.result()]
        patience_s = 120 + 5 * series
        wait_for(lambda: site.is_settled("'pending'"), patience_s)
        assert "OT" not in site.pacs.modalities()
        _check_reports(site, patients)
        site.mend_pacs()
        wait_for(lambda: site.is_settled("'pending', 'refused'"), patience_s)
        _check_objects(site, patients)
        assert "unbroken" in site.service.cli("audit", "verify").stdout
        assert not re.search("FAULT-|secret", site.service.log.read_text() + str(site.service.events("start")))
        counted = ("receive", "claim", "analyze", "correct", "issue", "deliver")
        counts = {action: len(site.service.events(action)) for action in counted}
        troubles = Counter(event["why"] for event in site.service.events("wait") if event["outcome"] == "failure")
        return {"studies": len(sendings), "patients": len(patients)} | counts | troubles


def _send_study(service, new_study, number):
    """One study in five is followed by another chest under all of its UIDs, and one in five by a correction."""
    images = new_study(PatientID=f"FAULT-{number}")
    first = Patient(images[0].StudyInstanceUID, images[0].PatientID, "right")
    _send(service, list(images))
    if number % 5 not in (1, 3):
        return [first]
    collides = number % 5 == 1
    images = deepcopy(images)
    for image in images:
        image.PatientID += "-SECOND"
        if collides:
            image.PixelData = (image.pixel_array[:, ::-1] + 3).tobytes()
    _send(service, list(images))
    second = first._replace(patient_id=images[0].PatientID)
    return [first, second._replace(side="left")] if collides else [second._replace(former_id=first.patient_id)]


def _send(service, images):
    """Like a scanner: an image is sent until it is acknowledged, and then never again."""

    def unacknowledged():
        while images:
            yield images[0]
            del images[0]

    for _ in range(400):
        with suppress(UserError, RuntimeError):
            push(unacknowledged(), {(images[0].SOPClassUID, images[0].file_meta.TransferSyntaxUID)}, service.port)
        if not images:
            return
        time.sleep(0.5)
    raise AssertionError("the service never took the series")


def _settled(service, open_states):
    open_work = [
        "series WHERE receiving",
        "job WHERE due_at IS NOT NULL",
        "revision WHERE hold = 'released' OR pictures IS NOT NULL",
        f"delivery WHERE state IN ({open_states})",
    ]
    return not service.query(" UNION ".join(f"SELECT 1 FROM {rows}" for rows in open_work))


def _at_pacs(site, patients):
    """Each patient, with their study's row and their objects at the PACS."""
    by_patient = defaultdict(list)
    for path in (site.folder / "pacs").iterdir():
        item = dcmread(path)
        by_patient[item.StudyInstanceUID, item.PatientID].append(item)
    with site.service.database.read() as session:
        studies = {(study.uid, study.patient_id): study for study in session.scalars(select(Study))}
        assert studies.keys() == {patient[:2] for patient in patients}
        for patient in patients:
            former = by_patient.pop((patient.study_uid, patient.former_id), [])
            yield patient, studies[patient[:2]], former + by_patient.pop(patient[:2], [])
    assert not by_patient


def _check_reports(site, patients):
    """The newest report at the PACS is the latest revision's, of the patient's own chest, and all of it."""
    for patient, study, stored in _at_pacs(site, patients):
        newest = max((item for item in stored if item.Modality == "SR"), key=lambda item: item.SeriesNumber)
        assert newest.SOPInstanceUID in {item.sop_uid for item in study.latest.objects}
        assert newest.PatientID == patient.patient_id
        findings = study.latest.findings
        assert (findings.status, findings.slices, findings.nodules[0].side) == ("analyzed", 56, patient.side)
        assert "failed" not in {revision.status for revision in study.revisions}


def _check_objects(site, patients):
    """Every acknowledged image is in the spool, and every object that was not overtaken is at the PACS, once."""
    audited = {event["sop_uid"] for event in site.service.events("deliver") if event["outcome"] == "success"}
    chests = Counter()
    for patient, study, stored in _at_pacs(site, patients):
        chests[patient.study_uid] += 2 if patient.former_id else 1
        assert max(Counter((item.SeriesNumber, item.InstanceNumber) for item in stored).values()) == 1
        states = {delivery.object.sop_uid: delivery.state for delivery in study.deliveries}
        delivered = {sop_uid for sop_uid, state in states.items() if state == DeliveryState.DELIVERED}
        assert {item.kind for item in study.latest.objects} == {"seg", "sr", "ot"}
        assert {item.sop_uid for item in study.latest.objects} <= delivered <= audited
        assert delivered <= {item.SOPInstanceUID for item in stored} <= states.keys()
    for study_uid, count in chests.items():
        assert len(list((site.service.data / "spool" / study_uid).glob("*/*.dcm"))) == 56 * count
