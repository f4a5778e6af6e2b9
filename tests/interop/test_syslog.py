"""Audit messages to a real rsyslog, over TLS with a certificate on both sides."""

import subprocess
from contextlib import contextmanager
from xml.etree import ElementTree

import pytest
import trustme

from pulmonode.plugin import audit
from pulmonode.plugin.audit.search import Filter
from pulmonode.plugin.audit.syslog import Forwarder, backlog
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.demo.peers import free_port
from tests.support import program, wait_for

CONFIG = """
global(workDirectory="{folder}" maxMessageSize="64k" defaultNetstreamDriverCAFile="{folder}/ca.pem"
       defaultNetstreamDriverCertFile="{folder}/server.pem" defaultNetstreamDriverKeyFile="{folder}/server.pem")
module(load="imtcp" streamDriver.name="ossl" streamDriver.mode="1" streamDriver.authMode="x509/certvalid")
input(type="imtcp" address="127.0.0.1" port="{port}" ruleset="audit")
template(name="line" type="string" string="%pri% %msgid% %msg%\\n")
ruleset(name="audit") {{ action(type="omfile" file="{folder}/received.log" template="line") }}
*.* stop
"""


@pytest.fixture
def settings(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    for name, issuer in {"server": authority, "node": authority, "stranger": trustme.CA()}.items():
        issuer.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / f"{name}.pem")
    tls = {"certificate": tmp_path / "node.pem", "key": tmp_path / "node.pem", "trusted": tmp_path / "ca.pem"}
    (tmp_path / "rsyslog.conf").write_text(CONFIG.format(folder=tmp_path, port=(port := free_port())))
    (tmp_path / "received.log").touch()
    return Settings(data_dir=tmp_path, tls=tls, audit={"repository": f"127.0.0.1:{port}"})


@contextmanager
def rsyslog(folder):
    command = [
        program("rsyslogd", "rsyslog and rsyslog-openssl"),
        "-n",
        "-f",
        folder / "rsyslog.conf",
        "-i",
        folder / "pid",
    ]
    with subprocess.Popen(command) as process:
        try:
            yield
        finally:
            process.terminate()


def add_events(database, count):
    with database.write() as session:
        for number in range(count):
            action = list(audit.Action)[number % len(audit.Action)]
            audit.record(
                session, action, Filter(patient_id="<b>&é", uid="1.2"), ok=number % 2 == 0, actor="CT", address="::1"
            )


def drained(database, settings):
    Forwarder(database, settings).forward_due()
    with database.read() as session:
        return backlog(session, settings) == 0


def test_events_arrive_once_and_in_order_across_an_outage(tmp_path, settings):
    (database := Database(settings)).migrate()
    for count in (40, 2400):
        add_events(database, count)
        assert not drained(database, settings)
        with rsyslog(tmp_path):
            wait_for(lambda: drained(database, settings))
    lines = [line.split(" ", 2) for line in (tmp_path / "received.log").read_text().splitlines()]
    messages = [ElementTree.fromstring(text.encode()) for *_, text in lines]
    assert [int(message[-1].get("ParticipantObjectID")) for message in messages] == list(range(1, 2441))
    assert [line[:2] for line in lines[:2]] == [["85", "IHE+RFC-3881"], ["84", "IHE+RFC-3881"]]
    assert {message[-2].get("ParticipantObjectID") for message in messages} == {"<b>&é"}
    assert messages[0].find("*/EventID").get("csd-code") == "110100"


def test_events_are_kept_when_the_repository_does_not_trust_us(tmp_path, settings):
    (database := Database(settings)).migrate()
    stranger = dict.fromkeys(["certificate", "key"], tmp_path / "stranger.pem")
    with rsyslog(tmp_path):
        add_events(database, 1)
        wait_for(lambda: drained(database, settings))
        add_events(database, 1)
        for _ in range(3):
            assert not drained(database, settings.model_copy(update={"tls": settings.tls.model_copy(update=stranger)}))
