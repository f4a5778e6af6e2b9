"""What the pages and the API share while the console runs."""

from base64 import urlsafe_b64encode
from threading import Lock
from typing import Annotated, Any

from cachetools import TTLCache
from cryptography.fernet import Fernet
from fastapi import Depends, Request

from pulmonode.plugin import audit
from pulmonode.plugin.config.secrets import secret
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.workflow.results.open_scans import OpenScans
from pulmonode.plugin.workflow.results.review import Reviews
from pulmonode.plugin.workflow.worklist import find_study

_REPEAT_S = 600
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
        self._noting = Lock()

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


async def _site(request: Request) -> AppState:
    site: AppState = request.app.state.site
    return site


AppStateDep = Annotated[AppState, Depends(_site)]
