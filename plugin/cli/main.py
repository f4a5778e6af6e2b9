"""The entry point: gathers the commands, and turns expected errors into one line."""

import sys
from typing import Annotated

import typer

from models.errors import DataError, ModelError
from plugin import __version__
from plugin.cli import analyze, audit, demo, evaluate, prepare, serve, train
from plugin.errors import UserError

app = typer.Typer(
    help="Finds lung nodules in chest CT and returns DICOM SR and SEG. Research software, not a certified device.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command()(serve.serve)
app.command()(analyze.analyze)
app.command()(demo.demo)
app.add_typer(audit.app, name="audit")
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
    try:
        app(prog_name="pulmonode")
    except (UserError, DataError, ModelError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
