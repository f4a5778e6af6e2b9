"""Have the C library keep freed memory for the next slice or layer, and hand it back after each scan."""

import ctypes
import gc

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8
_libc = ctypes.CDLL(None)


def reuse_memory(keep_bytes: int = 1 << 30) -> None:
    """By default each large array is mapped anew, and a third of the time goes to page faults."""
    for option, value in ((_MMAP_THRESHOLD, keep_bytes // 8), (_TRIM_THRESHOLD, keep_bytes), (_ARENA_MAX, 2)):
        _libc.mallopt(option, value)


def settle() -> None:
    """Call once all is loaded, or each full collection walks through every library, for up to a tenth of a second."""
    gc.freeze()


def hand_back() -> None:
    gc.collect()
    _libc.malloc_trim(1 << 28)
