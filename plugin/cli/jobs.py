"""`pulmonode jobs`: what became of each study, and putting it right."""

import json
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from plugin.cli.analyze import show_findings
from plugin.cli.common import Config, DataDir, actor, console, print_table
from plugin.errors import UserError

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

    from plugin.database import Database
    from plugin.settings import Settings
    from plugin.tables import Study

app = typer.Typer(help="List, inspect, retry and release the service's studies.", no_args_is_help=True)

Which = Annotated[str, typer.Argument(metavar="STUDY", help="Its number in the list and the log, or its UID.")]


class Only(StrEnum):
    PENDING = "pending"
    FAILED = "failed"
    REFUSED = "refused"
    HELD = "held"
    UNDELIVERED = "undelivered"


@app.command("list")
def list_jobs(
    only: Only | None = None,
    accession: str | None = None,
    limit: Annotated[int, typer.Option(min=1, max=100_000)] = 30,
    data_dir: DataDir = None,
    config: Config = None,
) -> None:
    """The newest studies and their states. Shows no patient data."""
    from sqlalchemy import select
    from sqlalchemy.orm import selectinload

    from plugin.tables import DELIVERY_PENDING, Job, JobState, ResultObject, Retrieval, Revision, Study

    conditions = {
        Only.PENDING: Study.job.has(Job.due_at.is_not(None)),
        Only.FAILED: Study.job.has(Job.state == JobState.FAILED),
        Only.REFUSED: Study.revisions.any(Revision.latest & (Revision.status == "refused")),
        Only.HELD: Study.revisions.any(Revision.latest & Revision.held),
        Only.UNDELIVERED: Study.revisions.any(Revision.objects.any(ResultObject.deliveries.any(DELIVERY_PENDING))),
    }
    wanted = [*([conditions[only]] if only else []), *([Study.accession_number == accession] if accession else [])]
    loads = [selectinload(Study.job), selectinload(Study.series)]
    loads += [selectinload(Study.revisions).selectinload(Revision.objects).selectinload(ResultObject.deliveries)]
    with _open(config, data_dir)[1].read() as session:
        studies = session.scalars(select(Study).where(*wanted).order_by(Study.id.desc()).limit(limit).options(*loads))
        print_table("", ["Study", "Sender", "Job", "Result", "Issued (UTC)", "Delivery"], map(_row, studies))
        unfinished = select(Retrieval).where(Retrieval.state != JobState.DONE).order_by(Retrieval.error.is_(None))
        if rows := [[r.id, r.origin, r.state, r.error] for r in session.scalars(unfinished.limit(limit))]:
            print_table("", ["Retrieval", "Origin", "State", "Problem"], rows)


@app.command()
def show(which: Which, data_dir: DataDir = None, config: Config = None) -> None:
    """One study: its patient, series, findings, files and audit trail. Looking is audited."""
    from sqlalchemy import select

    from plugin import audit
    from plugin.tables import AuditEvent

    settings, database = _open(config, data_dir)
    with database.write() as session:
        audit.record(session, audit.Action.VIEW, _study(session, which), **actor())
    with database.read() as session:
        study = _study(session, which)
        about = [study.id, study.patient_id, study.patient_name, study.accession_number, study.study_date, study.uid]
        print_table("", ["Study", "Patient ID", "Name", "Accession", "Date", "UID"], [about])
        print_table(
            "", ["Series", "Sender", "Status", "Reason"], ([s.uid, s.sender, s.status, s.reason] for s in study.series)
        )
        for revision in study.revisions[-1:]:
            show_findings(revision.series.uid, revision.summary)
            for item in revision.objects:
                console().print(f"{item.kind.upper()}: {settings.data_dir / item.path}")
        events = session.scalars(select(AuditEvent).where(AuditEvent.study_uid == study.uid).order_by(AuditEvent.id))
        rows = (
            [f"{e.time:%F %T}", e.action, e.outcome, e.actor, e.address, json.loads(e.detail).get("why")]
            for e in events
        )
        print_table("", ["Time (UTC)", "Action", "Outcome", "By", "Address", "Why"], rows)


@app.command()
def retry(
    which: Which,
    resend: Annotated[bool, typer.Option(help="Send the latest result again, to today's destinations.")] = False,
    data_dir: DataDir = None,
    config: Config = None,
) -> None:
    """Run a study's job again, and try its deliveries now. An unchanged result is not issued twice."""
    from plugin import audit
    from plugin.service import jobs, routing
    from plugin.tables import now

    _, database = _open(config, data_dir)
    with database.write() as session:
        study = _study(session, which)
        if study.job and study.images_at:
            jobs.reopen(session, study, now())
        routing.hurry(study, resend)
        audit.record(session, audit.Action.RETRY, study, resend=resend, **actor())
    console().print(
        f"Study {study.id} is queued." + " Its images were purged, so only its result is." * (not study.images_at)
    )


@app.command()
def release(
    which: Annotated[list[str] | None, typer.Argument(metavar="[STUDY]...")] = None,
    every: Annotated[bool, typer.Option("--all", help="Every held result.")] = False,
    data_dir: DataDir = None,
    config: Config = None,
) -> None:
    """Send results that were held."""
    from sqlalchemy import select

    from plugin.service import routing
    from plugin.tables import Revision

    if bool(which) == every:
        raise UserError("name the studies to release, or give --all")
    _, database = _open(config, data_dir)
    with database.read() as session:
        held = session.scalars(select(Revision.study_id).where(Revision.latest, Revision.held))
        numbers = [_study(session, one).id for one in which] if which else list(held)
    count = 0
    for number in numbers:
        with database.write() as session:
            count += routing.release(session, _study(session, str(number)), **actor())
    console().print(f"Released {count} results.")


def _open(config: Path | None, data_dir: Path | None) -> tuple["Settings", "Database"]:
    from plugin.database import open_existing
    from plugin.settings import load_settings

    settings = load_settings(config, data_dir)
    return settings, open_existing(settings)


def _study(session: "Session", which: str) -> "Study":
    from sqlalchemy import select

    from plugin.tables import Study

    is_number = which.isdecimal() and len(which) < 10
    if study := session.scalar(select(Study).where(Study.id == int(which) if is_number else Study.uid == which)):
        return study
    raise UserError(f"there is no study {which!r}: `pulmonode jobs list` shows the numbers")


def _row(study: "Study") -> list[object]:
    row: list[object] = [study.id, study.series[0].sender, study.job.state if study.job else None]
    if not study.revisions:
        return [*row, ", ".join(sorted({series.reason for series in study.series if series.reason}))]
    last = study.revisions[-1]
    result = last.summary["reason"] or f"{len(last.summary['nodules'])} candidates"
    deliveries = study.deliveries
    waiting = {f"{one.destination}: {one.error or 'pending'}" for one in deliveries if one.due_at or one.ask_at}
    delivery = "held" if last.held else "; ".join(sorted(waiting)) or ("delivered" if deliveries else "no destination")
    return [*row, f"r{last.number} {last.status}: {result}", f"{last.created_at:%F %T}", delivery]
