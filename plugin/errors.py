"""The error that a command shows as one line, without a traceback."""


class UserError(Exception):
    """Something that the user can put right. The message says what."""


def explain(error: Exception) -> str | None:
    """What to tell the user about an error that is not a bug."""
    from sqlalchemy.exc import DatabaseError

    from dicom_node.link import PeerError
    from models.errors import DataError, ModelError

    if isinstance(error, DatabaseError):
        return f"the database cannot be used: {str(error.orig).strip().splitlines()[0]}"
    return str(error) if isinstance(error, UserError | DataError | ModelError | PeerError | OSError) else None
