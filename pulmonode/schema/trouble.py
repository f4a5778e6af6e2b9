"""Trouble with the machine, as opposed to a fault in a study. It is waited out, and never held against the study.

Code that turns any exception into a verdict on a series first lets these through: `if trouble_of(error): raise`.
"""

import errno
import re
from enum import StrEnum


class Trouble(StrEnum):
    DISK_FULL = "disk full"
    DISK_FAILING = "disk failing"
    NO_DATABASE = "no database"
    NO_WORKER = "no worker"
    OUT_OF_MEMORY = "out of memory"
    OUT_OF_FILES = "out of file handles"
    GPU_OUT_OF_MEMORY = "GPU out of memory"
    GPU_FAILING = "GPU failing"


_BY_ERRNO = {
    errno.ENOSPC: Trouble.DISK_FULL,
    errno.EDQUOT: Trouble.DISK_FULL,
    errno.EFBIG: Trouble.DISK_FULL,
    errno.EIO: Trouble.DISK_FAILING,
    errno.EROFS: Trouble.DISK_FAILING,
    errno.ESTALE: Trouble.DISK_FAILING,
    errno.ETIMEDOUT: Trouble.DISK_FAILING,
    errno.ENOTCONN: Trouble.DISK_FAILING,
    errno.ENOMEM: Trouble.OUT_OF_MEMORY,
    errno.EMFILE: Trouble.OUT_OF_FILES,
    errno.ENFILE: Trouble.OUT_OF_FILES,
}
# torch raises RuntimeError, or a subclass, for all of these. The first match counts.
_BY_MESSAGE = {
    r"DefaultCPUAllocator|std::bad_alloc|can't start new thread": Trouble.OUT_OF_MEMORY,
    r"CUDA[\w :]*out of memory|_STATUS_\w*ALLOC\w*_FAILED": Trouble.GPU_OUT_OF_MEMORY,
    r"\bCUDA\b|\bcuDNN\b|\bCU(BLAS|DNN|SOLVER)_STATUS_": Trouble.GPU_FAILING,
}


def trouble_of(error: BaseException) -> Trouble | None:
    """What the error, or one that it was raised from, says is wrong with the machine."""
    if isinstance(error, MemoryError):
        return Trouble.OUT_OF_MEMORY
    if isinstance(error, OSError) and error.errno in _BY_ERRNO:
        return _BY_ERRNO[error.errno]
    if isinstance(error, RuntimeError):
        for pattern, trouble in _BY_MESSAGE.items():
            if re.search(pattern, str(error)):
                return trouble
        if type(error).__name__ == "OutOfMemoryError":
            return Trouble.GPU_OUT_OF_MEMORY
    return trouble_of(error.__cause__) if error.__cause__ else None
