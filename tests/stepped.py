"""The service's parts in this process, behind a real DICOM port. No time passes for them until a test says so."""

from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

from pulmonode.dicom_node.net.scp import Receiver
from pulmonode.plugin.config.settings import load_settings
from pulmonode.plugin.workflow.inbound import intake
from pulmonode.plugin.workflow.outbound.outbox import Outbox
from pulmonode.plugin.workflow.outbound.peers import policy_of
from pulmonode.plugin.workflow.results import holds, jobs
from pulmonode.plugin.workflow.results.retention import purge_due
from pulmonode.plugin.workflow.results.runner import Runner
from tests.service import Service
from tests.support import wait_for


class SteppedService(Service):
    def __init__(self, folder, analyzer, clock, **settings):
        super().__init__(folder, **settings)
        self.clock, self.settings = clock, load_settings(self.config, self.data)
        self.analyzer = replace(analyzer, outputs=self.settings.outputs)
        self.idle_clock = patch.object(intake, "time", SimpleNamespace(monotonic=lambda: clock().timestamp()))

    def __enter__(self):
        self.settings.spool_dir.mkdir(parents=True)
        self.database.migrate()
        self.idle_clock.start()
        self.intake = intake.Intake(self.database, self.settings)
        self.receiver = Receiver(policy_of(self.settings), self.intake, None, None)
        self.receiver.listen("127.0.0.1", self.port)
        return self

    def __exit__(self, *_):
        self.receiver.stop()
        self.idle_clock.stop()

    def await_release(self, still_open=0):
        wait_for(lambda: len(self.receiver._ae.active_associations) <= still_open)

    def wait(self, seconds, still_open=0):
        """Let time pass, once all but so many associations have ended, and do all that is then due."""
        self.await_release(still_open)
        self.clock.advance(seconds)
        self.intake.close_idle()
        runner = Runner(self.database, self.settings, self.analyzer)
        while self.database.has(jobs.due()):
            with self.database.write() as session:
                jobs.mark_queued(session)
            while runner.run_next():
                pass
        holds.route_due(self.database, self.settings)
        for name in self.settings.destinations_by_name:
            Outbox(self.database, self.settings, name).deliver_due()
        purge_due(self.database, self.settings)

    def settle(self):
        self.wait(self.settings.settle_s + 0.1)

    def fall_quiet(self, still_open=0):
        self.wait(self.settings.quiet_s + 0.1, still_open)
