"""`pulmonode jobs`: what became of each study, and putting it right."""

from typing import TYPE_CHECKING, Annotated

import typer

from pulmonode.plugin.cli.analyze import show_findings
from pulmonode.plugin.cli.common import Config, DataDir, actor, console, opened, print_table
from pulmonode.plugin.config.choices import Settlement, WorklistFilter
from pulmonode.plugin.config.errors import UserError
from pulmonode.schema.outputs import object_name

if TYPE_CHECKING:
    from pulmonode.plugin.workflow.worklist import WorklistEntry

app = typer.Typer(help="List, inspect, retry, release and settle the service's studies.", no_args_is_help=True)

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
    from pulmonode.plugin import audit
    from pulmonode.plugin.audit.search import Filter, stream
    from pulmonode.plugin.workflow.worklist import find_study, studies_under

    settings, database = opened(config, data_dir)
    with database.write() as session:
        study = find_study(session, which)
        others = [other for other in studies_under(session, study.uid) if other is not study]
        for shown in [study, *others]:
            audit.record(session, audit.Action.VIEW, shown, what="page", **actor())
    with database.read() as session:
        study = find_study(session, study.id)
        about = [study.id, study.patient_id, study.patient_name, study.accession_number, study.study_date, study.uid]
        print_table("", ["Study", "Patient ID", "Name", "Accession", "Date", "UID"], [about])
        if others:
            parties = (
                [row.id, row.patient_id, row.patient_name, row.birth_date, row.conflict] for row in [study, *others]
            )
            print_table("Patients under this UID", ["Study", "Patient ID", "Name", "Born", "Conflict"], parties)
        verdicts = ([series.uid, series.sender, series.status, series.reason] for series in study.series)
        print_table("", ["Series", "Sender", "Status", "Reason"], verdicts)
        if study.result:
            show_findings(study.result.findings)
            for item in study.result.objects:
                name = object_name(item.kind, item.instance_number).upper()
                console().print(f"{name}: {settings.data_dir / item.path}")
    trail = (
        [
            event.time and f"{event.time:%F %T}",
            event.action,
            event.outcome,
            event.actor,
            event.address,
            event.facts.get("why"),
        ]
        for event in stream(database, Filter(uid=study.uid))
        if not others or event.patient_id not in {other.patient_id for other in others} - {study.patient_id}
    )
    print_table("", ["Time (UTC)", "Action", "Outcome", "By", "Address", "Why"], trail)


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
        study = find_study(session, which)
        actions.retry(session, study, resend, **actor())
    console().print(f"Study {study.id} is queued.")
    if not study.images_at:
        console().print("Its images were purged, so only its result is.")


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


@app.command()
def settle(
    which: Which,
    settlement: Annotated[Settlement, typer.Argument(help="Keep every patient's images, or withdraw this study's.")],
    data_dir: DataDir = None,
    config: Config = None,
) -> None:
    """Settle a conflict: several patients under one study UID. `show` lists them."""
    from pulmonode.plugin.workflow.results import conflicts
    from pulmonode.plugin.workflow.worklist import find_study

    with opened(config, data_dir)[1].write() as session:
        changed = conflicts.settle(session, find_study(session, which), settlement, None, **actor())
    console().print("The conflict is settled." if changed else "It was settled so already.")


def _row(entry: "WorklistEntry") -> list[object]:
    result = f"r{entry.revision} {entry.status}: {entry.result}" if entry.revision else entry.result
    if entry.conflict == "open":
        result = f"{result} (conflict)"
    return [entry.id, entry.sender, entry.job, result, entry.issued_at and f"{entry.issued_at:%F %T}", entry.delivery]
