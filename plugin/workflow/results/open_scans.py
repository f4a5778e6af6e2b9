"""The scans that readers have open. A scan opens from its headers, and each slice is decoded when first needed."""

from collections.abc import Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from threading import Lock
from typing import TYPE_CHECKING

import numpy as np
from cachetools import TTLCache

from pulmonode.dicom_node.series.files import Series
from pulmonode.dicom_node.series.pixels import decode, decode_slice
from pulmonode.dicom_node.series.stack import Stack
from pulmonode.models.imaging.volume import Volume
from pulmonode.plugin.config.errors import UserError
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.tables import Revision
from pulmonode.plugin.workflow.results.stored import CHANGED, PURGED, StoredRevision

if TYPE_CHECKING:
    from pulmonode.plugin.analysis.analyzer import Analyzer
    from pulmonode.plugin.analysis.workbench import Workbench

_CACHE_BYTES = 1 << 30
_CACHE_S = 1800
_WORKBENCHES = 3
_DECODERS = 2


class OpenScan:
    """`volume` has its grid from the start, and the values of those levels that have been decoded."""

    def __init__(self, series: Series, stack: Stack) -> None:
        self.series = series
        self.is_broken = False
        if stack.repeats or any(len(slices) > 1 for slices in stack.levels.sources):
            pixels = decode(stack)
            if pixels.fault:
                raise UserError(CHANGED)
            self.stack = pixels.stack
            self.volume = Volume(pixels.hu, stack.affine)
            self._undecoded: set[int] = set()
        else:
            self.stack = stack
            self.volume = Volume(np.zeros((len(stack.frames), *stack.frames[0].shape), np.int16), stack.affine)
            self._undecoded = set(range(len(stack.frames)))

    def decode(self, levels: Iterable[int]) -> None:
        for level in levels:
            self._decode(level)

    def whole(self) -> Volume:
        with ThreadPoolExecutor(_DECODERS) as pool:
            list(pool.map(self._decode, sorted(self._undecoded)))
        return self.volume

    def _decode(self, level: int) -> None:
        if level not in self._undecoded:
            return
        hu = decode_slice(self.stack.frames[level])
        if isinstance(hu, str):
            self.is_broken = True
            raise UserError(CHANGED)
        self.volume.hu[level] = hu
        self._undecoded.discard(level)


class OpenScans:
    """The last ones used stay in memory. Revisions of the same images share one."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._scans: TTLCache[Hashable, OpenScan] = TTLCache(_CACHE_BYTES, _CACHE_S, getsizeof=_size_of)
        self._workbenches: TTLCache[OpenScan, Workbench] = TTLCache(_WORKBENCHES, _CACHE_S)
        self._caching = Lock()
        self._opening = Lock()
        self._preparing = Lock()

    def stored(self, revision: Revision) -> StoredRevision:
        if not revision.has_images:
            raise UserError(PURGED)
        return StoredRevision.of(revision, self._settings)

    def open(self, stored: StoredRevision) -> OpenScan:
        key = (stored.basis.fingerprint, stored.findings.part, *stored.images)
        if scan := self._cached(key):
            return scan
        with self._opening:
            scan = self._cached(key) or OpenScan(*stored.open_stack())
            with self._caching:
                self._scans[key] = scan
        return scan

    def workbench(self, scan: OpenScan) -> "Workbench":
        """The first call loads torch and the networks, which a console that only shows results does without."""
        from pulmonode.plugin.analysis.workbench import Workbench

        with self._preparing:
            workbench = self._workbenches.get(scan) or Workbench.of(
                self.analyzer, scan.series, scan.stack, scan.whole()
            )
            self._workbenches[scan] = workbench
        return workbench

    @cached_property
    def analyzer(self) -> "Analyzer":
        """On the CPU, as a GPU is the worker's."""
        from pulmonode.plugin.analysis.analyzer import load_analyzer

        return load_analyzer(self._settings.model_copy(update={"device": "cpu"}))

    def _cached(self, key: Hashable) -> OpenScan | None:
        """A scan whose files were replaced while it was open is opened anew."""
        with self._caching:
            scan = self._scans.get(key)
            if not scan or scan.is_broken:
                return None
            self._scans[key] = scan  # Its time begins anew.
            return scan


def _size_of(scan: OpenScan) -> int:
    """However large they are, a scan and its prior fit together."""
    return min(scan.volume.hu.nbytes, _CACHE_BYTES // 2)
