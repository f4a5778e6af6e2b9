"""Have the C library keep freed memory for the next slice or layer, and hand it back after each scan."""

import ctypes
import gc
import os

_TRIM_THRESHOLD = -1
_MMAP_THRESHOLD = -3
_ARENA_MAX = -8
_libc = ctypes.CDLL(None)


def limit_kernel_caches() -> None:
    """Call before torch's first convolution. It builds kernels for each new shape, and would keep a thousand."""
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "128")
    os.environ.setdefault("LRU_CACHE_CAPACITY", "128")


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
