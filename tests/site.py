"""The service's parts in one process, stepped by hand, and a client of its console."""

import re
from dataclasses import replace
from datetime import timedelta
from functools import cached_property
from io import BytesIO

from fastapi.testclient import TestClient
from pydicom import dcmread
from sqlalchemy import select, text

from pulmonode.dicom_node.identity import order_of
from pulmonode.dicom_node.net.storage_scp import Arrival, Caller
from pulmonode.plugin.auth import accounts, tokens
from pulmonode.plugin.auth.tokens import Kind
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.console.app import build_app
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.db.tables import AuditEvent, Study
from pulmonode.plugin.workflow.inbound.intake import Intake
from pulmonode.plugin.workflow.outbound.outbox import Outbox
from pulmonode.plugin.workflow.results import holds, jobs
from pulmonode.plugin.workflow.results.runner import Runner
from pulmonode.plugin.workflow.worklist import studies_under, study_for
from pulmonode.schema.outputs import object_name

PASSWORD = "correct horse battery"
HTML = {"accept": "text/html"}


def encoded(image):
    image.save_as(data := BytesIO(), enforce_file_format=True)
    return data.getvalue()


class Client(TestClient):
    def submit(self, path, page="/account", **fields):
        """Post a form, with the CSRF token of a page."""
        token = re.search(r'name="csrf_token"[^>]* value="([^"]+)"', self.get(page).text)[1]
        return self.post(path, data=fields | {"csrf_token": token}, headers=HTML)

    def sign_in(self, name, password=PASSWORD):
        return self.submit("/sign-in", "/sign-in", name=name, password=password)


class Site:
    def __init__(self, folder, analyzer=None, **settings):
        self.settings = Settings(data_dir=folder, settle_s=1e-9, quiet_s=1e-9, **settings)
        self.database = Database(self.settings)
        self.analyzer = analyzer and replace(analyzer, outputs=self.settings.outputs, guidance=self.settings.guidance)
        self.database.migrate()
        self.outboxes = {
            name: Outbox(self.database, self.settings, name) for name in self.settings.destinations_by_name
        }

    @cached_property
    def app(self):
        return build_app(self.settings)

    def take_in(self, images, sender="CT1"):
        """One transfer. An image is a data set, or a data set with the bytes to store for it."""
        intake = Intake(self.database, self.settings)
        for item in images:
            image, data = item if isinstance(item, tuple) else (item, encoded(item))
            uids = image.StudyInstanceUID, image.SeriesInstanceUID, image.SOPInstanceUID
            assert intake.store(Arrival(Caller(sender, "127.0.0.1"), 1, *uids, True, image, data))
        intake.ended(1, released=True)
        intake.close_idle()

    def receive(self, images):
        """Take a series in, analyse and deliver it. Returns its study's number."""
        self.take_in(images)
        self.work()
        with self.database.read() as session:
            return study_for(order_of(images[0]), studies_under(session, images[0].StudyInstanceUID)).id

    def run_jobs(self):
        """Those that are due now. Returns whether there were any."""
        with self.database.write() as session:
            jobs.mark_queued(session)
        runner = Runner(self.database, self.settings, self.analyzer)
        ran = False
        while runner.run_next():
            ran = True
        return ran

    def route(self):
        holds.route_due(self.database, self.settings)

    def work(self):
        """Run jobs until none is due, then deliver."""
        assert any(not self.run_jobs() for _ in range(20)), "the jobs do not come to rest"
        self.route()
        for outbox in self.outboxes.values():
            outbox.deliver_due()

    def user(self, name, *roles):
        """A client that is signed in, and whose `bearer` is a token with all its roles."""
        with self.database.write() as session:
            account = accounts.create(session, name, roles)
            link = accounts.link("", accounts.invite(session, account))
            token = tokens.issue(session, account, Kind.API, timedelta(1), "test", roles)
        client = Client(self.app)
        assert client.submit(link, link, password=PASSWORD, again=PASSWORD).status_code == 200
        client.bearer = {"authorization": f"Bearer {token}"}
        return client

    def query(self, sql):
        with self.database.read() as session:
            return session.execute(text(sql)).all()

    def events(self, action):
        with self.database.read() as session:
            return session.scalars(select(AuditEvent).where(AuditEvent.action == action).order_by(AuditEvent.id)).all()

    def objects(self, study_id, number=-1):
        """A revision's files, by name."""
        with self.database.read() as session:
            revision = session.get(Study, study_id).revisions[number]
            return {
                object_name(item.kind, item.instance_number): dcmread(self.settings.data_dir / item.path)
                for item in revision.objects
            }
