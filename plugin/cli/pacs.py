"""`pulmonode pacs`: query the PACS, and have the service fetch from it."""

import time
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pulmonode.plugin.cli.common import DATES, Config, DataDir, actor, console, print_table, printable, progress_bars
from pulmonode.plugin.config.errors import UserError

if TYPE_CHECKING:
    from pulmonode.dicom_node.net.archive import FoundStudy
    from pulmonode.plugin.config.settings import Pacs, Settings
    from pulmonode.plugin.db.engine import Database

app = typer.Typer(help="Query the PACS, and fetch studies from it.", no_args_is_help=True)

Address = Annotated[
    str | None, typer.Option("--pacs", metavar="AET@HOST:PORT|URL", help="In place of the configured PACS.")
]
Patient = Annotated[str | None, typer.Option(help="A patient ID.")]
Accession = Annotated[str | None, typer.Option(help="An accession number.")]
StudyUid = Annotated[str | None, typer.Option(help="A StudyInstanceUID.")]
First = Annotated[datetime | None, typer.Option("--from", formats=DATES, help="The first study date.")]
Last = Annotated[datetime | None, typer.Option("--to", formats=DATES, help="The last study date. [default: today]")]
ListFile = Annotated[
    Path | None, typer.Option("--list", exists=True, dir_okay=False, help="A file of accession numbers, or a CSV.")
]


@app.command()
def echo(pacs: Address = None, config: Config = None) -> None:
    """Check that the PACS answers."""
    from pulmonode.plugin.workflow.outbound.peers import archive_of

    settings, remote = _settings(config, Path(), pacs)
    archive_of(settings, remote).echo()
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
    from pulmonode.plugin.db.engine import open_existing

    settings, _ = _settings(config, data_dir, pacs)
    criteria = _criteria(patient, accession, study, first, last, list_file)
    found, all_found = _find(open_existing(settings), settings, criteria)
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
    from pulmonode.plugin.db.engine import open_existing
    from pulmonode.plugin.db.tables import RetrievalOrigin
    from pulmonode.plugin.workflow.inbound import retrievals

    settings, _ = _settings(config, data_dir, None)
    database = open_existing(settings)
    criteria = _criteria(patient, accession, study, first, last, list_file)
    origin = RetrievalOrigin.REQUEST if (patient or accession or study) and not list_file else RetrievalOrigin.BACKFILL
    hold = origin is RetrievalOrigin.BACKFILL if send is None else not send
    found, all_found = _find(database, settings, criteria)
    queued = set()
    for found_study in found:
        with database.write() as session:
            queued.add(retrievals.request(session, found_study, origin, hold, **actor()))
    ids = {retrieval.id for retrieval in queued if retrieval}
    fate = "held until `pulmonode jobs release`" if hold else "sent"
    console().print(f"Found {len(found)} studies, and queued {len(ids)}. Their results will be {fate}.")
    arrived = not wait or _wait(database, settings, ids)
    raise typer.Exit(int(not (all_found and arrived)))


def _settings(config: Path | None, data_dir: Path | None, address: str | None) -> tuple["Settings", "Pacs"]:
    from pulmonode.plugin.config.logs import silence_libraries
    from pulmonode.plugin.config.settings import load_settings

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
    from pulmonode.plugin.workflow.inbound.pacs_search import criteria_for
    from pulmonode.plugin.workflow.inbound.study_lists import read_criteria

    if any(value is not None and not value.strip() for value in (patient, accession, study)):
        raise UserError("--patient, --accession and --study must not be empty")
    if not (patient or accession or study or first or last or list_file):
        raise UserError("say which studies: --patient, --accession, --study, --from or --list")
    listed = read_criteria(list_file) if list_file else None
    return criteria_for(
        patient, accession, study, first.date() if first else None, last.date() if last else None, listed
    )


def _find(
    database: "Database", settings: "Settings", criteria: list[dict[str, str]]
) -> tuple[list["FoundStudy"], bool]:
    """The studies, and whether every identifier that was asked for matched one."""
    from pulmonode.plugin.workflow.inbound.pacs_search import CUT_SHORT, find

    with progress_bars() as progress:
        found, unmatched, complete = find(database, settings, criteria, actor(), progress)
    for keys in unmatched:
        console(stderr=True).print(printable("no CT study has " + ", ".join(f"{k} {v}" for k, v in keys.items())))
    if not complete:
        console(stderr=True).print(CUT_SHORT)
    return found, complete and not unmatched


def _wait(database: "Database", settings: "Settings", ids: set[int]) -> bool:
    from pulmonode.plugin.config.lock import is_held
    from pulmonode.plugin.db.tables import JobState
    from pulmonode.plugin.workflow.inbound.pacs_search import unfinished_retrievals

    told: dict[int, str] = {}
    open_ids = set(ids)
    ok = True
    with progress_bars() as progress:
        while open_ids:
            if not is_held(settings.lock_file):
                console(stderr=True).print("The service is not running. It will fetch the studies when it starts.")
                return False
            with database.read() as session:
                rows = [row for row in unfinished_retrievals(session) if row.id in open_ids]
            for row in rows:
                ok &= row.state != JobState.FAILED
                news = f"{row.error}; {'given up' if row.state == JobState.FAILED else 'will try again'}"
                if row.error and told.get(row.id) != news:
                    told[row.id] = news
                    console(stderr=True).print(printable(f"study {row.study_uid}: {news}"))
            open_ids = {row.id for row in rows if row.due_at}
            progress("fetching", len(ids) - len(open_ids), len(ids))
            if open_ids:
                time.sleep(0.5)
    return ok
