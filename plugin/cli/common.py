"""Options and terminal output that several commands share."""

import getpass
import socket
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

if TYPE_CHECKING:
    from rich.console import Console

    from pulmonode.plugin.config.settings import Settings
    from pulmonode.plugin.db.engine import Database

T = TypeVar("T")

DATES = ["%Y-%m-%d", "%Y%m%d"]
DEVICE_HELP = "auto (CUDA if there is one), cpu, cuda or cuda:N."
Device = Annotated[str, typer.Option(help=DEVICE_HELP)]
Model = Annotated[
    Path | None, typer.Option(exists=True, file_okay=False, help="A model folder, in place of the shipped model.")
]
DataDir = Annotated[
    Path | None, typer.Option(file_okay=False, help="The service's folder: database, spool and results.")
]
Config = Annotated[Path | None, typer.Option(exists=True, dir_okay=False, help="A TOML file of settings.")]


def opened(config: Path | None, data_dir: Path | None, *, any_schema: bool = False) -> tuple["Settings", "Database"]:
    from pulmonode.plugin.config.settings import load_settings
    from pulmonode.plugin.db.engine import open_existing

    settings = load_settings(config, data_dir)
    return settings, open_existing(settings, any_schema=any_schema)


def actor() -> dict[str, Any]:
    """Who runs this command, and where, for the audit log."""
    return {"actor": getpass.getuser(), "address": socket.gethostname()}


def console(stderr: bool = False) -> "Console":
    """A console on which text from files stays text, and on which piped lines are not wrapped."""
    from rich.console import Console

    out = Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)
    if not out.is_terminal:
        out.width = 200
    return out


def print_table(title: str, columns: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    from rich import box
    from rich.table import Table

    table = Table(title=title, title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for column in columns:
        table.add_column(column, overflow="fold")
    for row in rows:
        table.add_row(*("" if cell is None else printable(str(cell)) for cell in row))
    console().print(table, soft_wrap=False)


def printable(text: str) -> str:
    """Text from a file or a peer must not be able to steer the terminal."""
    return "".join(letter if letter.isprintable() else "?" for letter in text)


@contextmanager
def progress_bars() -> Iterator[Callable[[str, int, int], None]]:
    """A bar for each piece of work on a terminal, and else a line at every tenth of a long one."""
    from rich.progress import MofNCompleteColumn, Progress, TaskID

    out = console(stderr=True)
    tasks: dict[str, TaskID] = {}
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=out, disable=not out.is_terminal, transient=True) as bars:

        def update(what: str, done: int, total: int) -> None:
            if what not in tasks:
                tasks[what] = bars.add_task(what)
            bars.update(tasks[what], completed=done, total=total)
            if done and not out.is_terminal and (done == total or (total >= 1000 and done % (total // 10) == 0)):
                out.print(f"{what}: {done}/{total}")

        yield update


def counted(items: Collection[T], what: str, progress: Callable[[str, int, int], None]) -> Iterator[T]:
    progress(what, 0, len(items))
    for done, item in enumerate(items, 1):
        yield item
        progress(what, done, len(items))
