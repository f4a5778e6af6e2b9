"""Alembic revisions, applied when the service starts."""
