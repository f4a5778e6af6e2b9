"""Tell the errors that a user can put right from bugs."""

from pulmonode.plugin.config.errors import UserError


def explain(error: Exception) -> str | None:
    """What to tell the user about an error that is not a bug."""
    from sqlalchemy.exc import DatabaseError

    from pulmonode.dicom_node.net.association import PeerError
    from pulmonode.models.errors import DataError, ModelError

    if isinstance(error, DatabaseError):
        return f"the database cannot be used: {str(error.orig).strip().splitlines()[0]}"
    return str(error) if isinstance(error, UserError | DataError | ModelError | PeerError | OSError) else None
