"""What the pages and the API share while the console runs."""

import time
from collections import OrderedDict
from dataclasses import dataclass
from threading import Lock
from typing import Annotated, Any

from fastapi import Depends, Request

from pulmonode.plugin import audit
from pulmonode.plugin.config.errors import NotFoundError
from pulmonode.plugin.config.secrets import secret
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.db.tables import Revision
from pulmonode.plugin.export.mpr import MprView
from pulmonode.plugin.workflow.results.revision_loader import LoadedRevision, RevisionRef
from pulmonode.plugin.workflow.worklist import find_study

_REPEAT_S = 600
_CACHE_BYTES = 1 << 30
_CACHE_S = 1800


@dataclass
class CachedScan:
    opened: LoadedRevision
    view: MprView
    used_at: float = 0


class AppState:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.database = settings, Database(settings)
        self.cookie_key, self.csrf_key = secret(settings, "cookie"), secret(settings, "csrf")
        self._noted_at: dict[str, float] = {}
        self._scans: OrderedDict[int, CachedScan] = OrderedDict()
        self._noting, self._caching, self._decoding = Lock(), Lock(), Lock()

    def note(self, action: audit.Action, study_id: int | None = None, **facts: Any) -> None:
        with self.database.write() as session:
            audit.record(session, action, find_study(session, study_id) if study_id else None, **facts)

    def note_once(self, action: audit.Action, study_id: int | None = None, **facts: Any) -> None:
        """For what a page does again and again, such as fetching slices: one event in ten minutes."""
        key, moment = repr([action, study_id, facts]), time.monotonic()
        with self._noting:
            self._noted_at = {key: at for key, at in self._noted_at.items() if moment - at < _REPEAT_S}
            if key not in self._noted_at:
                self.note(action, study_id, **facts)
                self._noted_at[key] = moment

    def scan(self, revision_id: int) -> CachedScan:
        """A revision's images and outlines. The last ones used stay in memory, unless they have been purged."""
        with self.database.read() as session:
            if not (revision := session.get(Revision, revision_id)):
                raise NotFoundError("there is no such result")
            if revision.study.images_at and (scan := self._cached(revision_id)):
                return scan
            stored = RevisionRef.of(revision, self.settings)
        with self._decoding:
            if not stored.images or not (scan := self._cached(revision_id)):
                opened = stored.open()
                self._keep(
                    revision_id,
                    scan := CachedScan(
                        opened, MprView(opened.volume, opened.nodules, opened.segments), time.monotonic()
                    ),
                )
        return scan

    def _cached(self, revision_id: int) -> CachedScan | None:
        with self._caching:
            if scan := self._scans.get(revision_id):
                scan.used_at = time.monotonic()
                self._scans.move_to_end(revision_id)
            return scan

    def _keep(self, revision_id: int, scan: CachedScan) -> None:
        with self._caching:
            self._scans[revision_id] = scan
            while len(self._scans) > 2 and (
                sum(one.opened.volume.hu.nbytes for one in self._scans.values()) > _CACHE_BYTES
                or next(iter(self._scans.values())).used_at < scan.used_at - _CACHE_S
            ):
                self._scans.popitem(last=False)


async def _site(request: Request) -> AppState:
    site: AppState = request.app.state.site
    return site


AppStateDep = Annotated[AppState, Depends(_site)]
