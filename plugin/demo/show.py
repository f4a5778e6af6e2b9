"""Run the service between a stand-in scanner and PACS until every result has arrived."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from pydicom import dcmread
from sqlalchemy import select

from pulmonode.dicom_node.series.files import Series, find_series, walk
from pulmonode.plugin.auth import accounts
from pulmonode.plugin.config.choices import Role
from pulmonode.plugin.config.errors import UserError
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db import tables
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.db.tables import Job
from pulmonode.plugin.demo import phantom
from pulmonode.plugin.demo.peers import StandInPacs, free_port, push
from pulmonode.schema.findings import Findings
from pulmonode.schema.outputs import object_name
from pulmonode.schema.reasons import Reason, Status

_POLL_S = 0.1


@dataclass(frozen=True)
class Outcome:
    series: Series
    findings: Findings
    at_pacs: dict[str, Path]


def write_phantom(folder: Path) -> Path:
    folder.mkdir(parents=True)
    for image in phantom.slices(phantom.chest()):
        image.save_as(folder / f"{image.InstanceNumber:03}.dcm", enforce_file_format=True)
    return folder


@dataclass(frozen=True)
class Demo:
    """`command` serves the demo's data again, and `link` is a one-time way into its console."""

    outcomes: list[Outcome]
    command: list[str]
    url: str
    link: str
    wait: Callable[[], None]


@contextmanager
def demonstrate(ct: Path, folder: Path, say: Callable[[str], None]) -> Iterator[Demo]:
    """The service and the PACS run until the block ends."""
    by_uid = {series.uid: series for study in find_series(walk([ct])).studies.values() for series in study}
    images = [image for series in by_uid.values() for image in series.images]
    images = [image for image in images if "TransferSyntaxUID" in image.header.file_meta]
    if not images:
        raise UserError(f"there is no CT image with a file header in {ct}")
    settings = Settings(data_dir=folder / "service", port=free_port(), http_port=free_port())
    command = ["serve", "--data-dir", str(settings.data_dir), "--port", str(settings.port)]
    command += ["--http-port", str(settings.http_port)]
    with (
        closing(StandInPacs(folder / "pacs")) as pacs,
        _service([*command, "--send-to", pacs.destination], folder / "service.log") as wait_until,
    ):
        say(f"Pushing {len(images)} images to PULMONODE on port {settings.port}; results go to {pacs.destination}")
        kinds = {(image.header.SOPClassUID, image.header.file_meta.TransferSyntaxUID) for image in images}
        push((dcmread(image.path, force=True) for image in images), kinds, settings.port)
        pushed = time.monotonic()
        database = Database(settings)
        wait_until(lambda: _idle(database))
        say(f"Done {time.monotonic() - pushed:.1f} s after the last image\n")
        with database.write() as session:
            outcomes = [
                _outcome(by_uid[row.uid], row, pacs.folder) for row in session.scalars(select(tables.SeriesRow))
            ]
            secret = accounts.invite(session, accounts.create(session, "demo", list(Role)))
        url = settings.console_url
        yield Demo(outcomes, command, url, accounts.link(url, secret), lambda: wait_until(lambda: False))


@contextmanager
def _service(options: list[str], log: Path) -> Iterator[Callable[[Callable[[], bool]], None]]:
    """A running service, and a way to wait for something that fails if the service ends first."""
    command = [sys.executable, "-P", "-m", "pulmonode", *options]
    with log.open("w") as stderr, subprocess.Popen(command, stderr=stderr) as process:

        def wait_until(reached: Callable[[], bool]) -> None:
            while not reached():
                if process.poll() is not None:
                    raise UserError(f"the service ended:\n{log.read_text()}")
                time.sleep(_POLL_S)

        try:
            wait_until(lambda: "is listening" in log.read_text())
            yield wait_until
        finally:
            process.terminate()


def _idle(database: Database) -> bool:
    pending = (
        tables.SeriesRow.receiving,
        Job.due_at.is_not(None),
        tables.Revision.hold == tables.Hold.RELEASED,
        tables.Revision.pictures == tables.Pictures.DRAWN,
        tables.DELIVERY_PENDING,
    )
    with database.read() as session:
        return not any(session.scalar(select(1).where(condition).limit(1)) for condition in pending)


def _outcome(series: Series, row: tables.SeriesRow, pacs: Path) -> Outcome:
    last = row.study.revisions[-1] if row.study.revisions else None
    if not last or last.series is not row:
        passed_over = Findings(
            series_uid=row.uid,
            status=Status(row.status or Status.SKIPPED),
            reason=Reason(row.reason or Reason.NOT_CT),
            detail="no result is sent",
            model_version="",
            min_score=0,
        )
        return Outcome(series, passed_over, {})
    at_pacs = {
        object_name(item.kind, item.instance_number): pacs / f"{item.kind.upper()}.{item.sop_uid}.dcm"
        for item in last.objects
    }
    return Outcome(series, last.findings, at_pacs)
