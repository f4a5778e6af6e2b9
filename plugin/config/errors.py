"""The error that a command shows as one line, without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class UserError(Exception):
    """Something that the user can put right. The message says what."""


class NotFoundError(UserError):
    """The thing that was named does not exist."""


@contextmanager
def listening(port: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"cannot listen on port {port}: {error.strerror}") from error


def explain(error: Exception) -> str | None:
    """What to tell the user about an error that is not a bug."""
    from sqlalchemy.exc import DatabaseError

    from pulmonode.dicom_node.net.association import PeerError
    from pulmonode.models.errors import DataError, ModelError

    if isinstance(error, DatabaseError):
        return f"the database cannot be used: {str(error.orig).strip().splitlines()[0]}"
    return str(error) if isinstance(error, UserError | DataError | ModelError | PeerError | OSError) else None
