"""/healthz and the Prometheus metrics. Neither holds patient data."""

import shutil
from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import timedelta
from threading import Lock

import numpy as np
from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from pulmonode.plugin.audit import alarm, syslog
from pulmonode.plugin.audit.chain import last_link
from pulmonode.plugin.config.lock import is_held
from pulmonode.plugin.console.access import AnyToken
from pulmonode.plugin.console.state import AppState, AppStateDep
from pulmonode.plugin.db.clock import now
from pulmonode.plugin.db.tables import AuditEvent, Job, JobState, Revision
from pulmonode.plugin.workflow.outbound.destinations import standings
from pulmonode.plugin.workflow.results import health
from pulmonode.schema.trouble import Trouble

_QUANTILES = (0.5, 0.9, 0.99)

router = APIRouter()


@router.get("/healthz")
def check_health(site: AppStateDep) -> Response:
    """Needs no token. 503 until the DICOM port is open, and during trouble with the disk, database, worker or GPU."""
    if not is_held(site.settings.listening_lock_file):
        return JSONResponse({"status": "starting"}, 503)
    troubles = health.check(site.database, site.settings)
    return JSONResponse({"status": troubles[0]}, 503) if troubles else JSONResponse({"status": "ok"})


@router.get("/metrics", response_class=PlainTextResponse)
def read_the_metrics(request: Request, user: AnyToken) -> Response:
    """For Prometheus. A token without any role will do."""
    return Response(generate_latest(request.app.state.metrics.registry), media_type=CONTENT_TYPE_LATEST)


class Metrics(Collector):
    """Read from the database at each scrape, so they cover the workers on other machines too."""

    def __init__(self, site: AppState) -> None:
        self._site = site
        self._lock = Lock()
        self._events: Counter[tuple[str, str]] = Counter()
        self._counted_to = 0
        self.registry = CollectorRegistry()
        self.registry.register(self)

    def collect(self) -> Iterator[Metric]:
        settings = self._site.settings
        with self._lock, self._site.database.read() as session:
            yield self._count_events(session)
            jobs = dict.fromkeys(map(str, JobState), 0) | {
                row[0]: row[1] for row in session.execute(select(Job.state, func.count()).group_by(Job.state))
            }
            yield _gauges("jobs", "Studies by the state of their job.", "state", jobs)
            troubles = health.troubles(session, settings)
            present = {str(trouble): int(trouble in troubles) for trouble in Trouble}
            yield _gauges("trouble", "1 while trouble of this kind keeps studies waiting.", "kind", present)
            destinations = standings(session, settings)
            waiting = {status.name: status.waiting for status in destinations}
            yield _gauges("objects_waiting", "Objects that wait for delivery or commitment.", "destination", waiting)
            refused = {status.name: status.refused for status in destinations}
            yield _gauges("objects_refused", "Those of them that the destination refuses.", "destination", refused)
            recent = select(Revision.result_s).where(
                Revision.created_at > now() - timedelta(hours=1), Revision.result_s >= 0
            )
            seconds = np.array(session.scalars(recent).all())
            quantiles = {str(share): float(np.quantile(seconds, share)) for share in _QUANTILES if len(seconds)}
            yield _gauges(
                "result_seconds", "From the last image to the result, over the last hour.", "quantile", quantiles
            )
            held = session.scalar(select(func.count()).where(Revision.latest.is_(True), Revision.held)) or 0
            yield GaugeMetricFamily("pulmonode_results_held", "Results that wait for a release or a review.", held)
            behind = syslog.backlog(session, settings)
            yield GaugeMetricFamily("pulmonode_audit_backlog", "Events that the audit repository lacks.", behind)
        is_broken = alarm.current(settings) is not None
        yield GaugeMetricFamily("pulmonode_audit_broken", "1 once the audit log has been found broken.", is_broken)
        free = shutil.disk_usage(settings.data_dir).free
        yield GaugeMetricFamily("pulmonode_disk_free_bytes", "Free space for the data folder.", free)

    def _count_events(self, session: Session) -> Metric:
        """The log only grows, so each scrape counts just the new events."""
        last = last_link(session).event
        keys = (AuditEvent.action, AuditEvent.outcome)
        new = select(*keys, func.count()).where(AuditEvent.id.between(self._counted_to + 1, last)).group_by(*keys)
        self._events.update({(action, outcome): count for action, outcome, count in session.execute(new)})
        self._counted_to = last
        family = CounterMetricFamily("pulmonode_events", "Audit events.", labels=["action", "outcome"])
        for labels, count in sorted(self._events.items()):
            family.add_metric(labels, count)
        return family


def _gauges(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"pulmonode_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
