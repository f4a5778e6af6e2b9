"""The error that a command shows as one line, without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class UserError(Exception):
    """Something that the user can put right. The message says what."""


class NotFoundError(UserError):
    """The thing that was named does not exist."""


class FieldError(UserError):
    """One value of a form is wrong. A page shows the message at that field."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field


@contextmanager
def listening(port: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"cannot listen on port {port}: {error.strerror}") from error
