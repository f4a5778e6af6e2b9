"""`pulmonode demo`."""

import tempfile
import time
from pathlib import Path
from typing import Annotated

import typer

from plugin.cli.analyze import show_findings
from plugin.cli.common import console


def demo(
    ct: Annotated[Path | None, typer.Argument(exists=True, help="A folder of CT, in place of the phantom.")] = None,
    out: Annotated[Path, typer.Option(file_okay=False, help="Each run gets a new folder in here.")] = Path("demo"),
) -> None:
    """Push a chest CT through the service to a stand-in PACS, over real DICOM on this machine."""
    from dicom_node.report import DISCLAIMER
    from plugin.demo.picture import draw
    from plugin.demo.show import demonstrate, write_phantom
    from plugin.logs import silence_libraries

    silence_libraries()
    say = console().print
    out.mkdir(parents=True, exist_ok=True)
    folder = out / Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=out)).name
    if ct is None:
        say("Generating a chest phantom with three nodules")
    for number, outcome in enumerate(demonstrate(ct or write_phantom(folder / "phantom"), folder, say), 1):
        show_findings(outcome.series.uid, outcome.summary)
        for kind, path in outcome.at_pacs.items():
            say(f"{kind.upper() + ' at the PACS:':17}{path}")
        if "seg" in outcome.at_pacs:
            draw(
                outcome.series,
                outcome.at_pacs["seg"],
                outcome.summary["nodules"],
                picture := folder / f"series{number}.png",
            )
            say(f"{'Picture:':17}{picture}")
    say(f"{'Audit log:':17}{folder / 'service/pulmonode.db'}\n{DISCLAIMER}")
