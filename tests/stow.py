"""Make STOW-RS requests, and give a stepped site the relay that `serve` gives its console."""

from contextlib import closing, contextmanager
from threading import Event, Thread

from pulmonode.plugin.auth import accounts
from pulmonode.plugin.config.choices import Role
from pulmonode.plugin.console.app import build_app
from pulmonode.plugin.workflow.inbound.intake import Intake
from pulmonode.plugin.workflow.inbound.stow_relay import StowRelay
from pulmonode.plugin.workflow.outbound.peers import policy_of

MULTIPART = {"content-type": 'multipart/related; type="application/dicom"; boundary=between'}


def multipart(files):
    for data in files:
        yield b"--between\r\nContent-Type: application/dicom\r\n\r\n" + data + b"\r\n"
    yield b"--between--\r\n"


def sender_token(database):
    """The header of a new account, gateway."""
    with database.write() as session:
        account = accounts.create(session, "gateway", [Role.SENDER])
        return {"Authorization": f"Bearer {accounts.add_api_token(session, account, 'stow', [Role.SENDER], 1)}"}


@contextmanager
def relayed(site):
    """Yields the intake."""
    intake, stop = Intake(site.database, site.settings), Event()

    def take_requests():
        while not stop.is_set():
            relay.take_next(intake, policy_of(site.settings).staging)

    with closing(StowRelay()) as relay:
        site.app = build_app(site.settings, relay.console_end)
        thread = Thread(target=take_requests, daemon=True)
        thread.start()
        try:
            yield intake
        finally:
            stop.set()
            thread.join()
