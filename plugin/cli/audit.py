"""`pulmonode audit`: verify the log, sign a checkpoint, and write reports."""

import os
import sys
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from pulmonode.plugin.cli.common import DATES, Config, DataDir, actor, opened
from pulmonode.plugin.config.choices import Format, ReportName
from pulmonode.plugin.config.errors import UserError

app = typer.Typer(help="Check the audit log, and report from it.", no_args_is_help=True)


@app.command()
def verify(
    checkpoint: Annotated[
        list[Path] | None,
        typer.Option(exists=True, dir_okay=False, help="One that was kept elsewhere. May be repeated."),
    ] = None,
    public_key: Annotated[
        str | None, typer.Option(help="Trust checkpoints under this key too, as 64 hex digits.")
    ] = None,
    data_dir: DataDir = None,
    config: Config = None,
) -> None:
    """Check the hash chain and the checkpoints. Exits with 1, naming the first event that was tampered with."""
    from pulmonode.plugin.audit import checkpoint_files, checkpoints

    settings, database = opened(config, data_dir, any_schema=True)
    verdict = checkpoints.check(database, settings, map(checkpoint_files.read, checkpoint or []), public_key)
    print(checkpoints.describe(verdict))
    raise typer.Exit(int(bool(verdict.fault)))


@app.command("checkpoint")
def make_checkpoint(data_dir: DataDir = None, config: Config = None) -> None:
    """Print a signed checkpoint of the log's end, to be kept elsewhere. It holds no patient data."""
    from pulmonode.plugin.audit import checkpoints

    settings, database = opened(config, data_dir, any_schema=True)
    print(checkpoints.make(database, settings).text, end="")


@app.command()
def acknowledge(
    why: Annotated[str, typer.Option(help="What happened, for the log.")],
    data_dir: DataDir = None,
    config: Config = None,
) -> None:
    """Put a break in the chain on record. Verifying and checkpoints then start anew, and vouch for nothing before."""
    from pulmonode.plugin.audit import checkpoints

    if not why.strip():
        raise UserError("--why must not be empty")
    settings, database = opened(config, data_dir)
    print(checkpoints.describe(checkpoints.acknowledge(database, settings, why.strip(), **actor())))


@app.command()
def report(
    name: Annotated[ReportName, typer.Argument(help="trail lists events; operations and model sum them up.")],
    first: Annotated[datetime | None, typer.Option("--from", formats=DATES, help="The first day, in UTC.")] = None,
    last: Annotated[datetime | None, typer.Option("--to", formats=DATES, help="The last day.")] = None,
    patient: Annotated[str | None, typer.Option(help="The trail of one patient ID.")] = None,
    accession: Annotated[str | None, typer.Option(help="The trail of one accession number.")] = None,
    study: Annotated[str | None, typer.Option(help="The trail of one StudyInstanceUID.")] = None,
    form: Annotated[Format | None, typer.Option("--format", help="[default: by the suffix of --out, or csv]")] = None,
    out: Annotated[Path | None, typer.Option(dir_okay=False, help="[default: standard output]")] = None,
    data_dir: DataDir = None,
    config: Config = None,
) -> None:
    """Write a report as CSV, XLSX, JSON or a printable page. The export is audited."""
    from pulmonode.plugin import reports
    from pulmonode.plugin.audit.search import Filter
    from pulmonode.plugin.db.period import Period

    subjects = [value and value.strip() for value in (patient, accession, study)]
    if "" in subjects:
        raise UserError("--patient, --accession and --study must not be empty")
    _, database = opened(config, data_dir)
    period = Period(first.date() if first else None, last.date() if last else None)
    form = form or next((known for known in Format if out and out.suffix.lower() == f".{known}"), Format.CSV)
    chunks = reports.export(database, name, Filter(period, *subjects), form, actor())
    os.umask(0o077)
    with out.open("wb") if out else sys.stdout.buffer as file:
        file.writelines(chunks)
