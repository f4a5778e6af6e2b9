"""`pulmonode audit`."""

import typer

from plugin.cli.common import DataDir
from plugin.errors import UserError

app = typer.Typer(help="Check the audit log.", no_args_is_help=True)


@app.command()
def verify(data_dir: DataDir) -> None:
    """Check the audit log's hash chain. Exits with 1, naming the first event that was tampered with."""
    from sqlalchemy.exc import DatabaseError

    from plugin import audit
    from plugin.database import Database
    from plugin.settings import database_in

    if not (path := database_in(data_dir)).is_file():
        raise UserError(f"there is no database at {path}")
    try:
        with Database(path).read() as session:
            verdict = audit.verify(session)
    except DatabaseError as error:
        raise UserError(f"the audit log in {path} cannot be read: {error.orig}") from error
    print(f"Broken: {verdict.fault}." if verdict.fault else f"The chain of {verdict.sound} events is unbroken.")
    raise typer.Exit(int(bool(verdict.fault)))
