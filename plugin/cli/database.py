"""`pulmonode move-database`."""

from pulmonode.plugin.cli.common import Config, DataDir, actor, console


def move_database(data_dir: DataDir = None, config: Config = None) -> None:
    """Move the SQLite database to the empty PostgreSQL database that database_url names. Stop the service first."""
    from pulmonode.plugin.config.settings import load_settings
    from pulmonode.plugin.db.engine import MOVED_FILE
    from pulmonode.plugin.service.database_move import move_to_postgres

    settings = load_settings(config, data_dir)
    counts = move_to_postgres(settings, **actor())
    console().print(
        f"Moved {sum(counts.values())} rows, among them {counts['study']} studies and {counts['audit_event']} audit "
        f"events. Run `pulmonode audit verify`, start the service, and then delete {settings.data_dir / MOVED_FILE}."
    )
