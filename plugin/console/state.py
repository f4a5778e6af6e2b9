"""What the pages and the API share while the console runs."""

from base64 import urlsafe_b64encode
from collections.abc import Iterable
from threading import Lock
from typing import Annotated, Any

from cachetools import TTLCache
from cryptography.fernet import Fernet
from fastapi import Depends, Request
from sqlalchemy import func, select

from pulmonode.plugin import audit
from pulmonode.plugin.audit.chain import Subject
from pulmonode.plugin.config.secrets import secret
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.db.tables import Revision, Study
from pulmonode.plugin.workflow.results.open_scans import OpenScans
from pulmonode.plugin.workflow.results.review import Reviews
from pulmonode.plugin.workflow.worklist import find_study

_REPEAT_S = 600
_LIST_REPEAT_S = 8 * 3600  # A worklist stays open for a shift.
_MAX_NOTED = 100_000


class AppState:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = Database(settings)
        self.cookie_key = secret(settings, "cookie")
        self.csrf_key = secret(settings, "csrf")
        self.cipher = Fernet(urlsafe_b64encode(secret(settings, "links")))
        self.scans = OpenScans(settings)
        self.reviews = Reviews(self.database, settings, self.scans)
        self._noted: TTLCache[str, bool] = TTLCache(_MAX_NOTED, _REPEAT_S)
        self._listed: TTLCache[str, bool] = TTLCache(_MAX_NOTED, _LIST_REPEAT_S)
        self._noting = Lock()

    def note(self, action: audit.Action, study_id: int | None = None, **facts: Any) -> None:
        with self.database.write() as session:
            audit.record(session, action, find_study(session, study_id) if study_id else None, **facts)

    def note_once(self, action: audit.Action, study_id: int | None = None, **facts: Any) -> None:
        """For what a page does again and again, such as fetching slices: one event in ten minutes.

        Under a corrected identity, or with a new revision, a study is disclosed anew.
        """
        key = repr([action, study_id and self._standing_of(study_id), facts])
        with self._noting:
            if key not in self._noted:
                self.note(action, study_id, **facts)
                self._noted[key] = True

    def note_listed(self, rows: Iterable[Subject], what: str, who: dict[str, Any]) -> None:
        """A list discloses each study in it. A user gets one event for each in a shift, and one for each revision."""
        subjects = {
            repr([row.uid, row.patient_id, row.accession_number, getattr(row, "revision", None), what, who]): row
            for row in rows
        }
        with self._noting:
            new = {key: row for key, row in subjects.items() if key not in self._listed}
            if new:
                with self.database.write() as session:
                    for row in new.values():
                        audit.record(session, audit.Action.LIST, row, what=what, **who)
                self._listed.update(dict.fromkeys(new, True))

    def _standing_of(self, study_id: int) -> tuple[object, ...]:
        newest = select(func.max(Revision.number)).where(Revision.study_id == study_id).scalar_subquery()
        standing = select(Study.id, Study.search_text, newest).where(Study.id == study_id)
        with self.database.read() as session:
            return tuple(session.execute(standing).first() or ())


async def _site(request: Request) -> AppState:
    site: AppState = request.app.state.site
    return site


AppStateDep = Annotated[AppState, Depends(_site)]
