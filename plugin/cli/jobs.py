"""`pulmonode jobs`: what became of each study, and putting it right."""

import json
from typing import TYPE_CHECKING, Annotated

import typer

from pulmonode.plugin.cli.analyze import show_findings
from pulmonode.plugin.cli.common import Config, DataDir, actor, console, opened, print_table
from pulmonode.plugin.config.choices import WorklistFilter
from pulmonode.plugin.config.errors import UserError
from pulmonode.schema.outputs import object_name

if TYPE_CHECKING:
    from pulmonode.plugin.workflow.worklist import WorklistEntry

app = typer.Typer(help="List, inspect, retry and release the service's studies.", no_args_is_help=True)

Which = Annotated[str, typer.Argument(metavar="STUDY", help="Its number in the list and the log, or its UID.")]


@app.command("list")
def list_jobs(
    only: WorklistFilter | None = None,
    accession: str | None = None,
    limit: Annotated[int, typer.Option(min=1, max=100_000)] = 30,
    data_dir: DataDir = None,
    config: Config = None,
) -> None:
    """The newest studies and their states. Shows no patient data."""
    from pulmonode.plugin.workflow import worklist
    from pulmonode.plugin.workflow.inbound.pacs_search import unfinished_retrievals

    with opened(config, data_dir)[1].read() as session:
        rows = map(_row, worklist.entries(session, only=only, accession=accession, limit=limit))
        print_table("", ["Study", "Sender", "Job", "Result", "Issued (UTC)", "Delivery"], rows)
        if waiting := [[r.id, r.origin, r.state, r.error] for r in unfinished_retrievals(session, limit)]:
            print_table("", ["Retrieval", "Origin", "State", "Problem"], waiting)


@app.command()
def show(which: Which, data_dir: DataDir = None, config: Config = None) -> None:
    """One study: its patient, series, findings, files and audit trail. Looking is audited."""
    from sqlalchemy import select

    from pulmonode.plugin import audit
    from pulmonode.plugin.db.tables import AuditEvent
    from pulmonode.plugin.workflow.worklist import find_study

    settings, database = opened(config, data_dir)
    with database.write() as session:
        audit.record(session, audit.Action.VIEW, find_study(session, which), **actor())
    with database.read() as session:
        study = find_study(session, which)
        about = [study.id, study.patient_id, study.patient_name, study.accession_number, study.study_date, study.uid]
        print_table("", ["Study", "Patient ID", "Name", "Accession", "Date", "UID"], [about])
        print_table(
            "", ["Series", "Sender", "Status", "Reason"], ([s.uid, s.sender, s.status, s.reason] for s in study.series)
        )
        for revision in study.revisions[-1:]:
            show_findings(revision.findings)
            for item in revision.objects:
                console().print(
                    f"{object_name(item.kind, item.instance_number).upper()}: {settings.data_dir / item.path}"
                )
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
    from pulmonode.plugin.workflow.results import actions
    from pulmonode.plugin.workflow.worklist import find_study

    with opened(config, data_dir)[1].write() as session:
        actions.retry(session, study := find_study(session, which), resend, **actor())
    console().print(
        f"Study {study.id} is queued." + " Its images were purged, so only its result is." * (not study.images_at)
    )


@app.command()
def release(
    which: Annotated[list[str] | None, typer.Argument(metavar="[STUDY]...")] = None,
    every: Annotated[bool, typer.Option("--all", help="Every held result, but those of fetched priors.")] = False,
    unreviewed: Annotated[bool, typer.Option(help="Also those that wait for a reader's review.")] = False,
    data_dir: DataDir = None,
    config: Config = None,
) -> None:
    """Send results that were held."""
    from pulmonode.plugin.workflow.results import actions

    if bool(which) == every:
        raise UserError("name the studies to release, or give --all")
    _, database = opened(config, data_dir)
    count = actions.release_many(database, which or [], unreviewed, **actor())
    console().print(f"Released {count} results.")


def _row(entry: "WorklistEntry") -> list[object]:
    result = f"r{entry.revision} {entry.status}: {entry.result}" if entry.revision else entry.result
    return [entry.id, entry.sender, entry.job, result, entry.issued_at and f"{entry.issued_at:%F %T}", entry.delivery]
