"""Hash passwords, check them, and limit the wrong ones."""

import secrets
from enum import Enum, auto
from functools import cache
from threading import Semaphore

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError
from limits import RateLimitItemPerMinute
from limits.storage import MemoryStorage
from limits.strategies import MovingWindowRateLimiter

from pulmonode.plugin.config.errors import FieldError
from pulmonode.plugin.db.tables import Account

MIN_LENGTH = 12
MAX_LENGTH = 256
LOCKOUT_MINUTES = 5
_PER_NAME = RateLimitItemPerMinute(5, LOCKOUT_MINUTES)
_PER_ADDRESS = RateLimitItemPerMinute(30, LOCKOUT_MINUTES)
_hasher = PasswordHasher()


class Attempt(Enum):
    RIGHT = auto()
    WRONG = auto()
    TOO_MANY = auto()


class PasswordChecker:
    """Counts the wrong attempts for each name and from each address."""

    def __init__(self) -> None:
        self._limiter = MovingWindowRateLimiter(MemoryStorage())
        self._hashing = Semaphore(2)  # A check takes 64 MB.

    def check(self, account: Account | None, name: str, password: str, address: str) -> Attempt:
        """`account` is the one that has the name, if any."""
        # The count is of guesses at one password, so a new password ends a lockout.
        guessed = name.lower(), (account and account.password_hash) or ""
        with self._hashing:
            if not (self._limiter.test(_PER_ADDRESS, address) and self._limiter.hit(_PER_NAME, *guessed)):
                return Attempt.TOO_MANY
            if _is_password_of(account, password):
                self._limiter.clear(_PER_NAME, *guessed)
                return Attempt.RIGHT
            self._limiter.hit(_PER_ADDRESS, address)
            return Attempt.WRONG


def hashed(password: str) -> str:
    """This is slow by design, so call it outside a transaction."""
    if not MIN_LENGTH <= len(password) <= MAX_LENGTH:
        raise FieldError("password", f"a password has {MIN_LENGTH} to {MAX_LENGTH} characters")
    return _hasher.hash(password)


def _is_password_of(account: Account | None, password: str) -> bool:
    """It takes as long for a name that does not exist."""
    stored = account.password_hash if account and not account.disabled else None
    try:
        _hasher.verify(stored or _decoy(), password)
    except VerificationError:
        return False
    return stored is not None


@cache
def _decoy() -> str:
    return _hasher.hash(secrets.token_hex())
