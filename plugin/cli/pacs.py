"""`pulmonode pacs`: query the PACS, and have the service fetch from it."""

import time
from datetime import date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from plugin.cli.common import Config, DataDir, actor, console, print_table, printable, progress_bars
from plugin.errors import UserError

if TYPE_CHECKING:
    from dicom_node.query import FoundStudy
    from plugin.database import Database
    from plugin.settings import Pacs, Settings

app = typer.Typer(help="Query the PACS, and fetch studies from it.", no_args_is_help=True)

_DATES = ["%Y-%m-%d", "%Y%m%d"]
_MAX_DAYS = 40 * 366
Address = Annotated[
    str | None, typer.Option("--pacs", metavar="AET@HOST:PORT", help="In place of the configured PACS.")
]
Patient = Annotated[str | None, typer.Option(help="A patient ID.")]
Accession = Annotated[str | None, typer.Option(help="An accession number.")]
StudyUid = Annotated[str | None, typer.Option(help="A StudyInstanceUID.")]
First = Annotated[datetime | None, typer.Option("--from", formats=_DATES, help="The first study date.")]
Last = Annotated[datetime | None, typer.Option("--to", formats=_DATES, help="The last study date. [default: today]")]
ListFile = Annotated[
    Path | None, typer.Option("--list", exists=True, dir_okay=False, help="A file of accession numbers, or a CSV.")
]


@app.command()
def echo(pacs: Address = None, config: Config = None) -> None:
    """Check that the PACS answers."""
    settings, remote = _settings(config, Path(), pacs)
    settings.link(remote).echo()
    console().print(f"{remote.address} answers")


@app.command()
def find(
    patient: Patient = None,
    accession: Accession = None,
    study: StudyUid = None,
    first: First = None,
    last: Last = None,
    list_file: ListFile = None,
    pacs: Address = None,
    data_dir: DataDir = None,
    config: Config = None,
) -> None:
    """List the CT studies in the PACS that match. The query is audited. Exits with 1 if something was not found."""
    from plugin.database import open_existing

    settings, remote = _settings(config, data_dir, pacs)
    criteria = _criteria(patient, accession, study, first, last, list_file)
    found, all_found = _find(open_existing(settings), settings, remote, criteria)
    columns = ["Patient ID", "Name", "Accession", "Date", "Description", "Instances", "Study UID"]
    rows = (
        [s.patient_id, s.patient_name, s.accession_number, s.date, s.description, s.instances, s.uid] for s in found
    )
    print_table(f"{len(found)} CT studies", columns, rows)
    raise typer.Exit(int(not all_found))


@app.command()
def retrieve(
    patient: Patient = None,
    accession: Accession = None,
    study: StudyUid = None,
    first: First = None,
    last: Last = None,
    list_file: ListFile = None,
    send: Annotated[
        bool | None, typer.Option("--send/--hold", help="Send the results, or hold them. A back-fill's are held.")
    ] = None,
    wait: Annotated[
        bool, typer.Option(help="Stay until the images have arrived. The service goes on regardless.")
    ] = True,
    data_dir: DataDir = None,
    config: Config = None,
) -> None:
    """Have the service fetch and analyse studies. A date range alone, or a list, is a back-fill."""
    from plugin.database import open_existing
    from plugin.service import retrievals
    from plugin.tables import Origin

    settings, remote = _settings(config, data_dir, None)
    database, criteria = open_existing(settings), _criteria(patient, accession, study, first, last, list_file)
    origin = Origin.REQUEST if (patient or accession or study) and not list_file else Origin.BACKFILL
    hold = origin is Origin.BACKFILL if send is None else not send
    found, all_found = _find(database, settings, remote, criteria)
    queued = set()
    for one in found:
        with database.write() as session:
            queued.add(retrievals.request(session, one, origin, hold, **actor()))
    ids = {retrieval.id for retrieval in queued if retrieval}
    fate = "held until `pulmonode jobs release`" if hold else "sent"
    console().print(f"Found {len(found)} studies, and queued {len(ids)}. Their results will be {fate}.")
    arrived = not wait or _wait(database, settings, ids)
    raise typer.Exit(int(not (all_found and arrived)))


def _settings(config: Path | None, data_dir: Path | None, address: str | None) -> tuple["Settings", "Pacs"]:
    from plugin.logs import silence_libraries
    from plugin.settings import load_settings

    silence_libraries()
    settings = load_settings(config, data_dir, pacs=address and {"address": address})
    if not settings.pacs:
        raise UserError('there is no PACS: give --config with a [pacs] section, such as address = "PACS@10.0.0.5:104"')
    return settings, settings.pacs


def _criteria(
    patient: str | None,
    accession: str | None,
    study: str | None,
    first: datetime | None,
    last: datetime | None,
    list_file: Path | None,
) -> list[dict[str, str]]:
    from plugin.service.retrievals import by_day
    from plugin.study_lists import read_criteria

    given = {"PatientID": patient, "AccessionNumber": accession, "StudyInstanceUID": study}
    keys = {keyword: value.strip() for keyword, value in given.items() if value is not None}
    if not all(keys.values()):
        raise UserError("--patient, --accession and --study must not be empty")
    if last and not first:
        raise UserError("--to needs --from")
    if first:
        start, end = first.date(), last.date() if last else date.today()
        if not 0 <= (end - start).days <= _MAX_DAYS:
            raise UserError("--from must not be after --to, nor more than 40 years before it")
        if not keys and not list_file:
            return by_day(start, end)
        keys["StudyDate"] = f"{start:%Y%m%d}-{end:%Y%m%d}"
    if not keys and not list_file:
        raise UserError("say which studies: --patient, --accession, --study, --from or --list")
    return [keys | entry for entry in read_criteria(list_file)] if list_file else [keys]


def _find(
    database: "Database", settings: "Settings", pacs: "Pacs", criteria: list[dict[str, str]]
) -> tuple[list["FoundStudy"], bool]:
    """The studies, each once, and whether every identifier that was asked for matched one."""
    from dicom_node.query import find_studies
    from plugin import audit

    found: dict[str, FoundStudy] = {}
    unmatched, done = [], 0
    try:
        with progress_bars() as progress:
            for keys, studies in zip(criteria, find_studies(settings.link(pacs), criteria), strict=True):
                found |= {study.uid: study for study in studies}
                if not studies and set(keys) != {"StudyDate"}:
                    unmatched.append(keys)
                progress("querying", done := done + 1, len(criteria))
    finally:
        with database.write() as session:
            asked: dict[str, Any] = {
                "pacs": str(pacs.address),
                "queries": len(criteria),
                "first": criteria[0],
                "last": criteria[-1],
            }
            for study in [*found.values()] if found else [None]:
                audit.record(session, audit.Action.QUERY, study, ok=done == len(criteria), **actor(), **asked)
    for keys in unmatched:
        console(stderr=True).print(printable("no CT study has " + ", ".join(f"{k} {v}" for k, v in keys.items())))
    return list(found.values()), not unmatched


def _wait(database: "Database", settings: "Settings", ids: set[int]) -> bool:
    from sqlalchemy import select

    from plugin.service.lock import service_runs
    from plugin.tables import JobState, Retrieval

    told: dict[int, str] = {}
    open_ids, ok = set(ids), True
    with progress_bars() as progress:
        while open_ids:
            if not service_runs(settings):
                console(stderr=True).print("The service is not running. It will fetch the studies when it starts.")
                return False
            with database.read() as session:
                unfinished = select(Retrieval).where(Retrieval.state != JobState.DONE)
                rows = [row for row in session.scalars(unfinished) if row.id in open_ids]
            for row in rows:
                ok &= row.state != JobState.FAILED
                news = f"{row.error}; {'given up' if row.state == JobState.FAILED else 'will try again'}"
                if row.error and told.get(row.id) != news:
                    told[row.id] = news
                    console(stderr=True).print(printable(f"study {row.study_uid}: {news}"))
            open_ids = {row.id for row in rows if row.due_at}
            progress("fetching", len(ids) - len(open_ids), len(ids))
            time.sleep(0.5 * bool(open_ids))
    return ok
