"""Make STOW-RS requests, and give a stepped site the relay that `serve` gives its console."""

from contextlib import closing, contextmanager
from threading import Event, Thread

from pulmonode.plugin.console.app import build_app
from pulmonode.plugin.workflow.inbound.intake import Intake
from pulmonode.plugin.workflow.inbound.stow_relay import StowRelay
from pulmonode.plugin.workflow.outbound.peers import policy_of

MULTIPART = {"content-type": 'multipart/related; type="application/dicom"; boundary=between'}


def multipart(files):
    for data in files:
        yield b"--between\r\nContent-Type: application/dicom\r\n\r\n" + data + b"\r\n"
    yield b"--between--\r\n"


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
