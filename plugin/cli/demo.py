"""`pulmonode demo`."""

import shlex
import shutil
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from pulmonode.plugin.cli.analyze import show_findings
from pulmonode.plugin.cli.common import console


def demo(
    ct: Annotated[Path | None, typer.Argument(exists=True, help="A folder of CT, in place of the phantom.")] = None,
    out: Annotated[Path, typer.Option(file_okay=False, help="Each run gets a new folder in here.")] = Path("demo"),
    stay: Annotated[bool | None, typer.Option(help="Keep the console running. [default: on a terminal]")] = None,
) -> None:
    """Push a chest CT through the service to a stand-in PACS, over real DICOM on this machine."""
    from pulmonode.plugin.config.logs import silence_libraries
    from pulmonode.plugin.demo.picture import draw
    from pulmonode.plugin.demo.show import demonstrate, write_phantom
    from pulmonode.schema import DISCLAIMER

    silence_libraries()
    say = console().print
    out.mkdir(parents=True, exist_ok=True)
    folder = out / Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=out)).name
    if ct is None:
        say("Generating a chest phantom with three nodules")
    with demonstrate(ct or write_phantom(folder / "phantom"), folder, say) as shown:
        for number, outcome in enumerate(shown.outcomes, 1):
            show_findings(outcome.findings)
            for kind, path in outcome.at_pacs.items():
                say(f"{kind.upper() + ' at the PACS:':18}{path}")
            if "seg" in outcome.at_pacs:
                picture = folder / f"series{number}.png"
                draw(outcome.series, outcome.at_pacs["seg"], outcome.findings, picture)
                say(f"{'Picture:':18}{picture}")
        say(f"{'Audit log:':18}{folder / 'service/pulmonode.db'}\n{DISCLAIMER}\n")
        stay = sys.stdout.isatty() if stay is None else stay
        again = shlex.join([shutil.which("pulmonode", path=Path(sys.executable).parent) or "pulmonode", *shown.command])
        say(
            f"The console runs until you press Ctrl-C. To open it again, run {again}"
            if stay
            else f"To open the console, run {again}"
        )
        say(f"{'Console:':18}{shown.url}\n{'Way in:':18}{shown.link}")
        if stay:
            with suppress(KeyboardInterrupt):
                shown.wait()
