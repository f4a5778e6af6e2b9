"""Have the C library keep freed memory for the next slice or layer, and hand it back after each scan."""

import ctypes
import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_THRESHOLD = -1
_MMAP_THRESHOLD = -3
_ARENA_MAX = -8
_MOST_BEFORE_2_35 = 32 << 20
_libc = ctypes.CDLL(None)


def limit_kernel_caches() -> None:
    """Call before torch's first convolution. It builds kernels for each new shape, and would keep a thousand."""
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "128")
    os.environ.setdefault("LRU_CACHE_CAPACITY", "128")


def reuse_memory(keep_bytes: int = 1 << 30) -> None:
    """By default each large array is mapped anew, and a third of the time goes to page faults.

    glibc 2.34 and older refuse a mapping threshold over 32 MiB. Setting the other threshold alone would freeze that
    one at 128 KiB, which is far worse than the default.
    """
    mapped_from = keep_bytes // 8
    if _libc.mallopt(_MMAP_THRESHOLD, mapped_from) or _libc.mallopt(_MMAP_THRESHOLD, _MOST_BEFORE_2_35):
        _libc.mallopt(_TRIM_THRESHOLD, keep_bytes)
    _libc.mallopt(_ARENA_MAX, 2)


def settle() -> None:
    """Call once all is loaded, or each full collection walks through every library, for up to a tenth of a second."""
    gc.freeze()


@contextmanager
def loading() -> Iterator[None]:
    """For importing the libraries and loading the model, of which the search for garbage would take a fifth."""
    gc.disable()
    try:
        yield
    finally:
        settle()
        gc.enable()


def hand_back() -> None:
    gc.collect()
    _libc.malloc_trim(1 << 28)
