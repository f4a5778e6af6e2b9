"""`pulmonode doctor`."""

import typer

from pulmonode.plugin.cli.common import Config, DataDir, console
from pulmonode.plugin.cli.errors import explain


def doctor(data_dir: DataDir = None, config: Config = None) -> None:
    """Check the settings, database, broker, GPU and each peer. Exits with 1 if something needs fixing."""
    from pulmonode.plugin.config.logs import silence_libraries
    from pulmonode.plugin.config.settings import load_settings
    from pulmonode.plugin.service.doctor import checks

    silence_libraries()
    settings = load_settings(config, data_dir)
    out = console()
    all_ok = True
    out.print("ok   settings: valid")
    for name, check in checks(settings):
        try:
            out.print(f"ok   {name}: {check()}")
        except Exception as error:
            if (message := explain(error)) is None:
                raise
            out.print(f"FIX  {name}: {message}", style="red")
            all_ok = False
    raise typer.Exit(int(not all_ok))
