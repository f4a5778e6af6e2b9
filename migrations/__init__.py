"""Alembic revisions, applied when the service starts."""

SCHEMA = "0012"
