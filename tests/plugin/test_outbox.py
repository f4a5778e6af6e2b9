"""What becomes of deliveries when a destination refuses, aborts, hangs or is away."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from threading import Event
from unittest.mock import patch

import pytest
from sqlalchemy import select

from pulmonode.dicom_node.net.commitment import CommitmentResult
from pulmonode.plugin.config.choices import Role
from pulmonode.plugin.db.tables import Delivery, Study
from pulmonode.plugin.demo.peers import free_port
from pulmonode.plugin.workflow.clock_watch import ClockWatch
from pulmonode.plugin.workflow.outbound import commitments, destinations
from pulmonode.plugin.workflow.outbound.outbox import Outbox
from pulmonode.plugin.workflow.outbound.transport import Answer, Outcome
from pulmonode.plugin.workflow.results.retention import purge_due
from tests.backlog import refused_deliveries
from tests.peers import ABORT, WITHOUT_KEY_IMAGES, FussyPacs
from tests.site import Site
from tests.support import wait_for

DAY_S = 86400


class Route:
    """A site with one destination, whose PACS starts on request."""

    def __init__(self, folder, analyzer, parts, **destination):
        self.folder, self.port, self.parts = folder, free_port(), parts
        destination |= {"name": "pacs", "address": f"PACS@127.0.0.1:{self.port}"}
        self.site = Site(folder, analyzer, destinations=[destination], keep_images_days=0)
        self.outbox = self.site.outboxes["pacs"]

    def start_pacs(self, **behaviour):
        return self.parts.enter_context(closing(FussyPacs(self.folder / "pacs", self.port, **behaviour)))

    def deliver(self):
        self.outbox.deliver_due()
        self.outbox.retry_refused()

    def states(self, study_id, revision=-1):
        with self.site.database.read() as session:
            objects = session.get(Study, study_id).revisions[revision].objects
            return {f"{item.kind} {delivery.state}" for item in objects for delivery in item.deliveries}

    def count(self, study_id):
        return len(self.site.objects(study_id))

    def is_purged(self, study_id):
        purge_due(self.site.database, self.site.settings)
        with self.site.database.read() as session:
            return session.get(Study, study_id).purged


@pytest.fixture
def route(request, tmp_path, quick_analyzer, clock):
    with ExitStack() as parts:
        yield Route(tmp_path, quick_analyzer, parts, **getattr(request, "param", {}))


@pytest.mark.parametrize(
    ("behaviour", "why"),
    [
        ({"OT": ABORT}, "the association broke off on Secondary Capture"),
        ({"OT": 0xC000}, "C-STORE status 0xC000"),
        ({"OT": 0xA700}, "C-STORE status 0xA700"),
        ({"classes": WITHOUT_KEY_IMAGES}, "Secondary Capture Image Storage is not accepted"),
    ],
    ids=["abort", "failure", "out of resources", "class"],
)
def test_refused_key_images_hold_up_neither_the_report_nor_the_purge(route, new_study, clock, behaviour, why):
    pacs = route.start_pacs(**behaviour)
    study = route.site.receive(new_study())
    assert pacs.modalities() == ["SEG", "SR"]
    clock.advance(2)
    route.deliver()
    assert route.states(study) == {"seg delivered", "ot refused", "sr delivered"}
    assert route.is_purged(study)
    client = route.site.user("ada", *Role)
    assert f"pacs: refused ({why}" in client.get("/worklist?only=undelivered").text
    metrics = client.get("/metrics", headers=client.bearer).text
    assert f'pulmonode_objects_refused{{destination="pacs"}} {route.count(study) - 2}' in metrics

    pacs.close()
    pacs = route.start_pacs()
    clock.advance(5)
    route.deliver()
    assert len(pacs.modalities()) == route.count(study)


def test_an_optional_object_is_given_up_on_and_a_report_never_is(route, new_study, clock):
    pacs = route.start_pacs(classes=["1.2.840.10008.1.1"])
    study = route.site.receive(new_study())
    for _ in range(22):
        clock.advance(7 * DAY_S)
        route.deliver()
    pacs.close()
    pacs = route.start_pacs()
    clock.advance(3600)
    route.deliver()
    assert route.states(study) == {"seg refused", "ot refused", "sr delivered"}
    assert destinations.retry(route.site.database, route.site.settings, "pacs", {}) == route.count(study) - 1
    route.deliver()
    assert len(pacs.modalities()) == route.count(study)


@pytest.mark.parametrize("busy", [False, True], ids=["away", "full"])
def test_an_outage_is_waited_out_without_end_and_keeps_the_images(route, new_study, clock, busy):
    pacs = route.start_pacs(SEG=0xA700, OT=0xA700, SR=0xA700) if busy else None
    study = route.site.receive(new_study())
    for _ in range(3):
        clock.advance(7 * DAY_S)
        route.deliver()
    assert route.states(study) == {"seg pending", "ot pending", "sr pending"}
    assert not route.is_purged(study)
    assert len(route.site.events("deliver")) == route.count(study)
    pacs = pacs or route.start_pacs()
    pacs.answers.clear()
    clock.advance(30)
    route.deliver()
    assert pacs.offered[-route.count(study) :] == ["SEG", "SR", *["OT"] * (route.count(study) - 2)]
    assert route.is_purged(study)


def test_a_report_passes_two_thousand_refused_objects_on_which_the_pacs_hangs(route, new_study, clock):
    pacs = route.start_pacs(OT=0xC000)
    refused_deliveries(route.site.database, route.site.receive(new_study()), 2000)
    clock.advance(2)
    route.outbox.retry_refused()
    let_go = Event()
    pacs.answers["OT"] = lambda: let_go.wait(120) and 0xC000
    pacs.offered.clear()
    with ThreadPoolExecutor() as lane:
        lane.submit(route.outbox.retry_refused)
        wait_for(lambda: pacs.offered)
        study = route.site.receive(new_study())
        offered = list(pacs.offered)
        let_go.set()
    assert offered == ["OT", "SEG", "SR"]
    assert "sr delivered" in route.states(study)


def test_a_refused_object_does_not_arrive_after_the_revision_that_replaces_it(route, new_study, clock):
    pacs = route.start_pacs(SR=0x0110)
    images = new_study()
    study = route.site.receive(images[:30])
    pacs.answers.clear()
    route.site.receive(images)
    clock.advance(60)
    route.deliver()
    assert "sr cancelled" in route.states(study, 0)
    assert pacs.modalities().count("SR") == 1


@pytest.mark.parametrize("route", [{"commitment": True}], indirect=True)
def test_what_an_archive_does_not_commit_to_is_sent_again(route, new_study, clock):
    def answer(transaction_uid, kept):
        uids = {name: image.SOPInstanceUID for name, image in route.site.objects(study).items()}
        committed = {uids[name] for name in kept}
        result = CommitmentResult(transaction_uid, committed, set(uids.values()) - committed)
        commitments.note_commitment(route.site.database, result)

    def ask():
        commitments.ask_due(route.site.database, route.site.settings, "pacs")
        with route.site.database.read() as session:
            return session.scalar(select(Delivery.transaction_uid).order_by(Delivery.id.desc()))

    route.start_pacs()
    study = route.site.receive(new_study())
    transaction_uid = ask()
    answer("1.2.3", kept=["seg", "sr"])
    assert route.states(study) == {f"{kind} awaiting_commitment" for kind in ("seg", "ot", "sr")}
    answer(transaction_uid, kept=["seg"])
    assert route.states(study) == {"seg committed", "ot refused", "sr pending"}
    assert not route.is_purged(study)
    clock.advance(2)
    route.deliver()
    answer(ask(), kept=["sr"])
    assert route.states(study) == {"seg committed", "ot refused", "sr committed"}
    assert route.is_purged(study)


@pytest.mark.parametrize("restart", [False, True])
def test_deliveries_go_on_after_the_clock_steps_back(route, new_study, clock, restart):
    watch = ClockWatch(route.site.database, route.site.settings)
    if not restart:
        watch.look()
    route.site.receive(new_study())
    pacs = route.start_pacs()
    clock.advance(-3600)
    watch.look()
    route.deliver()
    assert "SR" in pacs.modalities()


def test_another_transport_needs_only_to_send(route, new_study, clock):
    class Folder:
        def send(self, objects):
            for item in objects:
                sent.append(item.path.read_bytes())
                yield Outcome(Answer.STORED)

    sent = []
    study = route.site.receive(new_study())
    clock.advance(2)
    Outbox(route.site.database, route.site.settings, "pacs", Folder()).deliver_due()
    assert len(sent) == route.count(study)
    assert route.states(study) == {"seg delivered", "ot delivered", "sr delivered"}


def test_key_images_that_cannot_be_drawn_do_not_cost_the_report(route, new_study, caplog):
    pacs = route.start_pacs()
    with patch("pulmonode.plugin.export.writers.write_key_images", side_effect=TypeError):
        route.site.receive(new_study())
    assert pacs.modalities() == ["SEG", "SR"]
    assert "key_images could not be made" in caplog.text
