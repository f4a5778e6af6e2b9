"""`pulmonode audit`."""

import typer

from plugin.cli.common import Config, DataDir

app = typer.Typer(help="Check the audit log.", no_args_is_help=True)


@app.command()
def verify(data_dir: DataDir = None, config: Config = None) -> None:
    """Check the audit log's hash chain. Exits with 1, naming the first event that was tampered with."""
    from plugin import audit
    from plugin.database import open_existing
    from plugin.settings import load_settings

    with open_existing(load_settings(config, data_dir)).read() as session:
        verdict = audit.verify(session)
    print(f"Broken: {verdict.fault}." if verdict.fault else f"The chain of {verdict.sound} events is unbroken.")
    raise typer.Exit(int(bool(verdict.fault)))
