"""The entry point: gathers the commands, and turns expected errors into one line."""

import atexit
import os
import sys
from typing import Annotated

import typer

from pulmonode import __version__
from pulmonode.plugin.cli import (
    analyze,
    audit,
    database,
    demo,
    doctor,
    erase,
    evaluate,
    jobs,
    pacs,
    prepare,
    serve,
    train,
    users,
    validate,
)
from pulmonode.plugin.cli.errors import explain
from pulmonode.plugin.service import malloc_tuning

app = typer.Typer(
    help="Finds lung nodules in chest CT and returns DICOM SR and SEG. Research software, not a certified device.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command()(serve.serve)
app.command()(serve.worker)
app.command()(doctor.doctor)
app.command()(erase.erase)
app.command()(database.move_database)
app.command()(analyze.analyze)
app.command()(validate.validate)
app.command()(demo.demo)
app.add_typer(pacs.app, name="pacs")
app.add_typer(jobs.app, name="jobs")
app.add_typer(audit.app, name="audit")
app.add_typer(users.app, name="users")
app.add_typer(prepare.app, name="prepare")
app.command()(train.train)
app.command()(train.cross_validate)
app.add_typer(evaluate.app, name="evaluate")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"pulmonode {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


def main() -> None:
    malloc_tuning.limit_kernel_caches()
    status = 1
    atexit.register(lambda: _skip_teardown(status))  # Registered first, it runs after those of the libraries.
    status = _run()
    sys.exit(status)


def _run() -> int:
    try:
        app(prog_name="pulmonode")
    except SystemExit as ending:
        return int(ending.code or 0)
    except Exception as error:
        if (message := explain(error)) is None:
            raise
        print(f"error: {message}", file=sys.stderr)
        return 2
    return 0


def _skip_teardown(status: int) -> None:
    """Taking torch apart, object by object, would add a fifth to the start-up of a command."""
    if "torch" in sys.modules:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
