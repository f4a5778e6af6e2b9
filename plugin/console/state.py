"""What the pages and the API share while the console runs."""

from base64 import urlsafe_b64encode
from dataclasses import dataclass
from threading import Lock
from typing import Annotated, Any

from cachetools import TTLCache
from cryptography.fernet import Fernet
from fastapi import Depends, Request

from pulmonode.plugin import audit
from pulmonode.plugin.config.errors import UserError
from pulmonode.plugin.config.secrets import secret
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.export.mpr import MprView
from pulmonode.plugin.workflow.results.stored import PURGED, LoadedRevision, StoredRevision
from pulmonode.plugin.workflow.study_detail import find_revision
from pulmonode.plugin.workflow.worklist import find_study

_REPEAT_S = 600
_MAX_NOTED = 100_000
_CACHE_BYTES = 1 << 30
_CACHE_S = 1800


@dataclass(frozen=True)
class CachedScan:
    opened: LoadedRevision
    view: MprView


class AppState:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = Database(settings)
        self.cookie_key = secret(settings, "cookie")
        self.csrf_key = secret(settings, "csrf")
        self.cipher = Fernet(urlsafe_b64encode(secret(settings, "links")))
        self._noted: TTLCache[str, bool] = TTLCache(_MAX_NOTED, _REPEAT_S)
        self._scans: TTLCache[int, CachedScan] = TTLCache(_CACHE_BYTES, _CACHE_S, getsizeof=_size_of)
        self._noting = Lock()
        self._caching = Lock()
        self._decoding = Lock()

    def note(self, action: audit.Action, study_id: int | None = None, **facts: Any) -> None:
        with self.database.write() as session:
            audit.record(session, action, find_study(session, study_id) if study_id else None, **facts)

    def note_once(self, action: audit.Action, study_id: int | None = None, **facts: Any) -> None:
        """For what a page does again and again, such as fetching slices: one event in ten minutes."""
        key = repr([action, study_id, facts])
        with self._noting:
            if key not in self._noted:
                self.note(action, study_id, **facts)
                self._noted[key] = True

    def scan(self, revision_id: int) -> CachedScan:
        """A revision's images and outlines. The last ones used stay in memory, unless they have been purged."""
        with self.database.read() as session:
            revision = find_revision(session, revision_id)
            if not revision.has_images:
                raise UserError(PURGED)
            scan = self._cached(revision_id)
            if scan:
                return scan
            stored = StoredRevision.of(revision, self.settings)
        with self._decoding:
            return self._cached(revision_id) or self._keep(revision_id, stored.open())

    def _cached(self, revision_id: int) -> CachedScan | None:
        with self._caching:
            scan = self._scans.get(revision_id)
            if scan:
                self._scans[revision_id] = scan  # Its time begins anew.
            return scan

    def _keep(self, revision_id: int, opened: LoadedRevision) -> CachedScan:
        scan = CachedScan(opened, MprView(opened.volume, opened.nodules, opened.segments))
        with self._caching:
            self._scans[revision_id] = scan
        return scan


def _size_of(scan: CachedScan) -> int:
    """However large they are, a scan and its prior fit together."""
    return min(scan.opened.volume.hu.nbytes, _CACHE_BYTES // 2)


async def _site(request: Request) -> AppState:
    site: AppState = request.app.state.site
    return site


AppStateDep = Annotated[AppState, Depends(_site)]
